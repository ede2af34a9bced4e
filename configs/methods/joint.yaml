# The upper bound: all tasks at once.
format: 2
method:
  class_path: Joint
