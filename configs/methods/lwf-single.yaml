# Learning without Forgetting, with one softmax over all old classes.
format: 2
method:
  class_path: MUC
  init_args:
    regulariser: {class_path: LwFSingle}
    sides: 0
