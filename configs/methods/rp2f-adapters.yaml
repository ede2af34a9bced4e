# RP2F for a pretrained backbone: low-rank adapters, fused into its weights after each task.
format: 2
method:
  class_path: FusedAdapters
