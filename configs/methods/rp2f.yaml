# Our form of RP2F, for a protocol whose own method is another.
format: 1
method:
  class_path: RP2F
