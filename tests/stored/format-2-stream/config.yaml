# Written by rp2f. Pass this file to `rp2f fit --config` to repeat the run.
format: 2
protocol: digits
variant: ''
seed_everything: 0
readouts: null
label_smoothing: 0.0
bfloat16: false
feature_cache: null
data:
  dataset: digits
  root: data
  tasks: 5
  first_task: null
  class_order_seed: null
  scenario: blurry
  stages: 5
  disjoint: 0.5
  scattered: 0.1
  window: 128
  score_every: 400
  validation: 0.0
  holdout: 0.2
  skip_broken: false
  batch_size: 32
  eval_batch_size: 128
  crop_padding: 0
  train_crop: 1.0
  flip: false
  image_size: null
  crop: null
  mean: null
  std: null
  unrelated: photos
  layout: auto
  bit_depth: null
  train: null
  test: null
  transforms: []
  columns:
  - path
  - label
backbone:
  class_path: rp2f.networks.ResNet
  init_args:
    depth: 8
    width: 4
    stem_relu: true
    kaiming: false
method:
  class_path: rp2f.methods.RP2F
  init_args:
    name: rp2f
    order: epoch
    prior_weight: 1.0e-05
    head_lr: null
    head_share: 0.25
    importance:
      estimator: one-pass
      batches: 4
      batch_size: 64
      shift: 0.001
      floor: 1.0e-06
    warm_head: true
    probe_images: 1000
    fusion: true
    period: 10
readout:
  task_heads: false
  solve_head: true
  l2: 0.001
  wide_features: true
  grids:
  - 1
  unit_length: false
  mirror: false
  move_statistics: true
  realign_heads: true
  gaussian_head: true
  task_statistics: false
  probe_images: 1000
optimizer:
  lr: 0.3
  momentum: 0.0
  weight_decay: 0.0
  decay_at: []
  decay: 0.1
  cooldown: 0.0
  muon: 0.0
lr_scheduler: null
trainer:
  accelerator: cpu
  devices: 1
  max_epochs: 1
