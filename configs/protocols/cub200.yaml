# CUB-200-2011 in 10 tasks on ViT-B/16 (ImageNet-21k), with the class order and the
# preprocessing of SimpleCIL's and RanPAC's authors. They do not normalise the images.
format: 2
protocol: cub200
feature_cache: runs/features
data:
  dataset: cub200
  tasks: 10
  class_order_seed: 1993
  batch_size: 48
  crop: 0.875
  crop_padding: 16
  mean: [0, 0, 0]
  std: [1, 1, 1]
backbone:
  class_path: Pretrained
  init_args: {name: timm/vit_base_patch16_224.augreg_in21k}
readout:
  grids: [1, 0, 0, 1, 0, 0, 1]
  unit_length: true
  task_heads: false
optimizer:
  lr: 0.003
trainer:
  max_epochs: 20
method:
  class_path: FusedAdapters
tuned:
  rp2f: {class_path: FusedAdapters}
