# Synaptic Intelligence: a penalty on the weights whose movement lowered the old losses.
format: 2
method:
  class_path: SI
