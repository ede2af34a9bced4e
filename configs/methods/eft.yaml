# Efficient Feature Transformations: small adapters for each task.
format: 2
method:
  class_path: EFT
