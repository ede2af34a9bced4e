# Orthogonal Weights Modification: steps are orthogonal to all inputs so far.
format: 1
method:
  class_path: OWM
