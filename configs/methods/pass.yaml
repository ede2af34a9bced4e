# PASS: rotations, feature distillation and noisy class means.
format: 1
method:
  class_path: PASS
