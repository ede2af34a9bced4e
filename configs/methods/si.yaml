# Synaptic Intelligence: a penalty on the weights whose movement lowered the old losses.
format: 1
method:
  class_path: SI
