# For our ResNet, trained from scratch on small images. Chosen on CIFAR-100's validation images.
format: 2
bfloat16: true
data:
  batch_size: 64
  crop_padding: 0
  train_crop: 0.75
optimizer:
  lr: 0.1
  momentum: 0.9
  muon: 1.2
  decay_at: []
  cooldown: 0.3
readout:
  mirror: true
  inner_features: true
  power: 0.75
  class_axes: 12
  drift_errors: true
  task_heads: false
  probe_images: 500
