# Learning without Memorizing: LwF, and the old attention maps.
format: 1
method:
  class_path: LwM
