# Dark Experience Replay: 500 old images, with the logits that they had.
format: 2
method:
  class_path: DER
  init_args: {label_weight: 0.0}
