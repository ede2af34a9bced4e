# Written by rp2f. Pass this file to `rp2f fit --config` to repeat the run.
format: 1
protocol: digits
variant: ''
seed_everything: 0
data:
  dataset: digits
  root: data
  tasks: 5
  class_order_seed: null
  validation: 0.0
  holdout: 0.2
  skip_broken: false
  batch_size: 32
  eval_batch_size: 128
  crop_padding: 0
  flip: false
  image_size: null
  mean: null
  std: null
  unrelated: photos
backbone:
  class_path: rp2f.networks.ResNet
  init_args:
    depth: 8
    width: 4
    stem_relu: true
    kaiming: false
method:
  class_path: rp2f.methods.LwF
  init_args:
    weight: 1.0
    temperature: 2.0
    task_statistics: true
optimizer:
  lr: 0.1
  momentum: 0.5
  weight_decay: 0.0
  decay_at: []
  decay: 0.1
trainer:
  accelerator: cpu
  devices: 1
  max_epochs: 3
