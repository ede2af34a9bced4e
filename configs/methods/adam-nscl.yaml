# Adam-NSCL: Adam's steps keep to the old inputs' null space.
format: 2
method:
  class_path: AdamNSCL
