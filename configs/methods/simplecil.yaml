# SimpleCIL: class means on a frozen backbone.
format: 2
method:
  class_path: SimpleCIL
