# Orthogonal Weights Modification: steps are orthogonal to all inputs so far.
format: 2
method:
  class_path: OWM
