# PASS: rotations, feature distillation and noisy class means.
format: 2
method:
  class_path: PASS
