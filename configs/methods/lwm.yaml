# Learning without Memorizing: LwF, and the old attention maps.
format: 2
method:
  class_path: LwM
