# DER++: 500 old images, with their logits and their labels.
format: 2
method:
  class_path: DER
  init_args: {label_weight: 0.5}
