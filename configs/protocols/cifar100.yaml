# CIFAR-100 in 10 tasks of 10 classes, with the settings of the RP2F paper and its authors' code.
format: 2
protocol: cifar100
data:
  dataset: cifar100
  tasks: 10
  batch_size: 32
backbone:
  class_path: ResNet
  init_args: {depth: 18, width: 64, stem_relu: false}
optimizer:
  lr: 0.05
  decay_at: [0.99]
trainer:
  max_epochs: 100
method:
  class_path: RP2F
  init_args:
    prior_weight: 1.0e-5
    importance: {shift: 1.0e-3, floor: 1.0e-6}
tuned:
  # A recipe replaces some of the settings above, unless you pass --recipe none.
  rp2f: {recipe: muon}
  finetune: {recipe: bfloat16}
