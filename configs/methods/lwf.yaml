# Learning without Forgetting, with one softmax for each old task.
format: 2
method:
  class_path: LwF
