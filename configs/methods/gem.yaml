# Gradient Episodic Memory: no step may raise the loss on 500 old images.
format: 2
method:
  class_path: GEM
