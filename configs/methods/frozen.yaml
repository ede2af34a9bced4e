# A fixed backbone under RP2F's heads. One that is not pretrained learns the first task.
format: 1
method:
  class_path: Frozen
