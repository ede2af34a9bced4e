# Always Be Dreaming: replay of images that are generated from the previous model.
format: 1
method:
  class_path: ABD
