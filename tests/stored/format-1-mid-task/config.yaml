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
    solve_head: 0.001
    move_statistics: shared
    realign_heads: true
    wide_features: fine
    gaussian_head: true
    probe_images: 1000
    fusion: true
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
