# Memory Aware Synapses: a penalty on the weights that the old outputs are sensitive to.
format: 2
method:
  class_path: MUC
  init_args:
    regulariser: {class_path: MAS}
    sides: 0
