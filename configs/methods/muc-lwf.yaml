# LwF with side classifiers. It needs --data.unrelated.
format: 2
method:
  class_path: MUC
  init_args:
    regulariser: {class_path: LwFSingle}
    sides: 3
