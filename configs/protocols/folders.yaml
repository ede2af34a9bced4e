# Your own images, in one folder for each class, on a pretrained ResNet-18.
format: 2
protocol: folders
data:
  dataset: folders
  tasks: 1
  batch_size: 32
  eval_batch_size: 32
  crop_padding: 8
  # Training images are mirrored only with flip: true, which suits animals, and not arrows or text.
backbone:
  class_path: Pretrained
  init_args: {name: timm/resnet18.a1_in1k}
readout:
  grids: [1]
  task_heads: false
# For the methods that train the backbone, such as --config rp2f.yaml.
optimizer:
  lr: 0.003
trainer:
  max_epochs: 3
method:
  class_path: Frozen
