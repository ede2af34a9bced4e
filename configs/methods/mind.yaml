# MIND: a new teacher for each task, distilled into a share of the weights.
format: 2
method:
  class_path: MIND
