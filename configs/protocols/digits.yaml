# scikit-learn's bundled 8x8 digits in 5 tasks of 2 classes: seconds on a CPU, and no download.
format: 1
protocol: digits
data:
  dataset: digits
  tasks: 5
  batch_size: 32
  crop_padding: 0
  flip: false
backbone:
  class_path: ResNet
  init_args: {depth: 8, width: 16}
optimizer:
  lr: 0.3
trainer:
  max_epochs: 3
method:
  class_path: RP2F
