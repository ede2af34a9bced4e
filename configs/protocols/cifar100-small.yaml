# All of CIFAR-100 in 10 tasks, with a network and schedule that a laptop's CPU runs in minutes.
format: 2
protocol: cifar100-small
data:
  dataset: cifar100
  tasks: 10
  batch_size: 32
backbone:
  class_path: ResNet
  init_args: {depth: 10, width: 16}
optimizer:
  lr: 0.05
  decay_at: [0.8]
trainer:
  max_epochs: 5
method:
  class_path: RP2F
  init_args:
    prior_weight: 1.0e-5  # acts as 1.6e-4 on this network's 128 features
# Chosen on validation images: see docs/results.md.
tuned:
  # A recipe replaces some of the settings above, unless you pass --recipe none.
  rp2f: {recipe: muon}
  finetune: {recipe: bfloat16}
  mas: {regulariser: {init_args: {weight: 1.0, implicit: true}}}
  muc-mas: {regulariser: {init_args: {weight: 1.0, implicit: true}}}
  si: {weight: 5}
  oewc: {weight: 10, implicit: true, readout: {task_statistics: true}}
  lwf: {weight: 3}
  lwm: {weight: 3, attention_weight: 0.2}
  der: {logit_weight: 0.3}
  derpp: {logit_weight: 0.03}
  clser: {weight: 0.15, decay: 0.95}
  gem: {margin: 3}
  gpm: {threshold: 0.9997}
  adam-nscl: {first_lr: 0.001, lr: 0.003, classifier_lr: 0.01, readout: {task_statistics: true}}
  owm: {alpha: 1000000}
  mind: {lr: 0.035, teacher_lr: 0.005}
  dcpoc: {lr: 0.001}
  pass: {distillation_weight: 0.05, prototype_weight: 1}
  praka: {distillation_weight: 0.2, prototype_weight: 1}
  abd: {weight: 0.1}
