# Gradient Projection Memory: steps avoid the old inputs' main directions.
format: 1
method:
  class_path: GPM
