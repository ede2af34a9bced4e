# Written by rp2f. Pass this file to `rp2f learn --config` to repeat the run.
ckpt_path: a1/checkpoints/last.ckpt
format: 2
protocol: folders
variant: ''
seed_everything: 0
readouts: null
label_smoothing: 0.0
bfloat16: false
feature_cache: null
data:
  dataset: folders
  root: week2
  tasks: 1
  first_task: null
  class_order_seed: null
  scenario: classes
  stages: 5
  disjoint: 0.5
  scattered: 0.1
  window: 500
  score_every: 1000
  validation: 0.0
  holdout: 0.0
  skip_broken: false
  batch_size: 8
  eval_batch_size: 32
  crop_padding: 0
  train_crop: 1.0
  flip: false
  image_size: null
  crop: null
  mean: null
  std: null
  unrelated: null
  layout: auto
  bit_depth: null
  train: null
  test: null
  transforms: []
  columns:
  - path
  - label
backbone:
  class_path: rp2f.networks.Pretrained
  init_args:
    name: timm/test_vit.r160_in1k@32
    weights: weights.pth
    freeze_batch_norm: true
method:
  class_path: rp2f.methods.FusedAdapters
  init_args:
    rank: 16
    lr: 0.001
    start_importance: 4.0
    least_images: 20
readout:
  task_heads: false
  solve_head: true
  l2: 0.001
  wide_features: true
  grids:
  - 1
  unit_length: true
  mirror: false
  move_statistics: true
  realign_heads: true
  gaussian_head: true
  task_statistics: false
  probe_images: 1000
optimizer:
  lr: 3.0e-05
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
  logger: false
  max_epochs: 2
