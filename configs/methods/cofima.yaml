# CoFiMA: slow fine-tuning, fused by Fisher information.
format: 2
method:
  class_path: CoFiMA
