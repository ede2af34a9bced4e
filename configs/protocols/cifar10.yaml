# CIFAR-10 in 5 tasks of 2 classes. The RP2F paper gives the tasks, lr and prior_weight. Neither it
# nor its authors' code gives the other settings, so they are CIFAR-100's.
format: 2
protocol: cifar10
data:
  dataset: cifar10
  tasks: 5
  batch_size: 32
backbone:
  class_path: ResNet
  init_args: {depth: 18, width: 64, stem_relu: false}
optimizer:
  lr: 0.2
  decay_at: [0.99]
trainer:
  max_epochs: 100
method:
  class_path: RP2F
  init_args:
    prior_weight: 1.0e-6
    head_lr: 0.05
    importance: {shift: 1.0e-3, floor: 1.0e-6}
# From its public implementation, for this data set.
tuned:
  derpp: {logit_weight: 0.2}
