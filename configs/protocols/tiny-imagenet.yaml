# Tiny-ImageNet in 10 tasks of 20 classes, with the settings of the RP2F paper and its authors' code.
format: 2
protocol: tiny-imagenet
data:
  dataset: tiny-imagenet
  tasks: 10
  batch_size: 1024
  mean: [0.4802, 0.4480, 0.3975]
  std: [0.2770, 0.2691, 0.2821]
backbone:
  class_path: ResNet
  init_args: {depth: 18, width: 64, stem_relu: false}
optimizer:
  lr: 0.3
  decay_at: [0.9]
trainer:
  max_epochs: 100
method:
  class_path: RP2F
  init_args:
    prior_weight: 1.0e-5
    head_lr: 0.07
    importance: {shift: 1.0e-4, floor: 0.0}
# From the comparison methods' public implementations, for this data set.
tuned:
  oewc: {weight: 25.0}
  der: {logit_weight: 0.1}
  derpp: {logit_weight: 0.2}
  clser: {weight: 0.1, plastic_chance: 0.08, stable_chance: 0.05}
  adam-nscl: {first_lr: 5.0e-5}
