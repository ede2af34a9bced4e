# PRAKA: rotations, feature distillation and class means mixed with new features.
format: 2
method:
  class_path: PRAKA
