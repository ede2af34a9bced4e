# Your own images, in one folder for each class, on DINOv2-S (Oquab et al., 2024; Apache 2.0).
format: 2
protocol: folders
bfloat16: true  # for training alone, and only where the hardware has it
data:
  dataset: folders
  tasks: 1
  batch_size: 8
  eval_batch_size: 32
  crop_padding: 0
  # Training images are mirrored only with flip: true, which suits animals, and not arrows or text.
backbone:
  class_path: Pretrained
  init_args: {name: timm/vit_small_patch14_dinov2.lvd142m@140}
readout:
  grids: [1, 0, 0, 1, 0, 0, 1]  # the mean patch of blocks 12, 9 and 6
  unit_length: true
  task_heads: false
# For the methods that train all of the backbone, such as --config finetune.yaml. A ResNet takes 0.003.
optimizer:
  lr: 0.00003
trainer:
  max_epochs: 4
method:
  class_path: FusedAdapters
tuned:
  rp2f: {class_path: FusedAdapters}
  cofima: {lr: 0.000003, head_lr: 0.001}  # its own rates diverge on DINOv2
