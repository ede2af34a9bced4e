# Always Be Dreaming: replay of images that are generated from the previous model.
format: 2
method:
  class_path: ABD
