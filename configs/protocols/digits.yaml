# scikit-learn's bundled 8x8 digits in 5 tasks of 2 classes: seconds on a CPU, and no download.
format: 1
protocol: digits
data:
  dataset: digits
  tasks: 5
  batch_size: 32
  crop_padding: 0
  flip: false
  unrelated: photos
backbone:
  class_path: ResNet
  init_args: {depth: 8, width: 16}
optimizer:
  lr: 0.3
trainer:
  max_epochs: 3
method:
  class_path: RP2F
# At this rate the published penalty either holds too little or makes SGD swing.
tuned:
  mas: {regulariser: {init_args: {weight: 0.5, implicit: true}}}
  muc-mas: {regulariser: {init_args: {weight: 0.3, implicit: true}}}
