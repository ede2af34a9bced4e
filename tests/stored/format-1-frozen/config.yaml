# Written by rp2f. Pass this file to `rp2f fit --config` to repeat the run.
format: 1
protocol: folders
variant: ''
seed_everything: 0
data:
  dataset: folders
  root: images
  tasks: 2
  class_order_seed: null
  validation: 0.0
  holdout: 0.2
  skip_broken: false
  batch_size: 32
  eval_batch_size: 32
  crop_padding: 8
  flip: true
  image_size: 32
  mean: null
  std: null
  unrelated: null
backbone:
  class_path: rp2f.networks.Pretrained
  init_args:
    name: timm/test_efficientnet.r160_in1k
    weights: weights.pth
    freeze_batch_norm: true
method:
  class_path: rp2f.methods.Frozen
  init_args: {}
optimizer:
  lr: 0.003
  momentum: 0.0
  weight_decay: 0.0
  decay_at: []
  decay: 0.1
trainer:
  accelerator: cpu
  devices: 1
  max_epochs: 3
