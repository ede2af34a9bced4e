# Tiny-ImageNet at 32x32 in 5 tasks, with the settings of MUC's authors. Their other splits are
# --data.tasks 10 and 20.
format: 2
protocol: muc-tiny-imagenet
data:
  dataset: tiny-imagenet
  tasks: 5
  class_order_seed: 1993
  batch_size: 128
  image_size: 32
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
  unrelated: svhn
backbone:
  class_path: ResNet
  init_args: {depth: 32, width: 16, kaiming: true}
optimizer:
  lr: 0.1
  momentum: 0.9
  weight_decay: 5.0e-4
  decay_at: [0.6, 0.8, 0.9]
trainer:
  max_epochs: 200
method:
  class_path: RP2F
tuned:
  mas: {regulariser: {init_args: {weight: 0.005}}}
  muc-mas: {regulariser: {init_args: {weight: 0.005}}}
