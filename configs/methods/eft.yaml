# Efficient Feature Transformations: small adapters for each task.
format: 1
method:
  class_path: EFT
