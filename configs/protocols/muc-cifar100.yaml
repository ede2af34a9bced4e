# CIFAR-100 in 5 tasks, with the settings of MUC's authors. Their other splits are --data.tasks 10
# and 20.
format: 2
protocol: muc-cifar100
data:
  dataset: cifar100
  tasks: 5
  class_order_seed: 1988
  batch_size: 128
  mean: [0.5071, 0.4866, 0.4409]
  std: [0.2009, 0.1984, 0.2023]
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
