# DCPOC on pixels: one autoencoder for each class, and no backbone.
format: 2
method:
  class_path: DCPOC
