# The upper bound: all tasks at once.
format: 1
method:
  class_path: Joint
