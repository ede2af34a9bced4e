# Gradient Projection Memory: steps avoid the old inputs' main directions.
format: 2
method:
  class_path: GPM
