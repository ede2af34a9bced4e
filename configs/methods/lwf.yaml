# Learning without Forgetting, with one softmax for each old task.
format: 1
method:
  class_path: LwF
