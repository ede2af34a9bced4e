# scikit-learn's bundled 8x8 digits in 5 tasks of 2 classes: seconds on a CPU, and no download.
format: 2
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
tuned:
  # At this rate the published penalty either holds too little or makes SGD swing.
  mas: {regulariser: {init_args: {weight: 0.5, implicit: true}}}
  muc-mas: {regulariser: {init_args: {weight: 0.3, implicit: true}}}
  # Their published settings are for thousands of steps a task, and here there are thirty.
  si: {weight: 100}
  oewc: {weight: 1000, implicit: true}
  abd: {generator_lr: 0.01}
  clser: {decay: 0.9, stable_chance: 0.5}
  adam-nscl: {first_lr: 3.0e-3, lr: 3.0e-3, classifier_lr: 3.0e-2}
  dcpoc: {lr: 3.0e-3}
  pass: {distillation_weight: 0.3, prototype_weight: 1.0}
  praka: {lr: 3.0e-3, distillation_weight: 0.3, prototype_weight: 1.0}
