# A fixed backbone under the fitted read-out. One that is not pretrained learns the first task.
format: 2
method:
  class_path: Frozen
