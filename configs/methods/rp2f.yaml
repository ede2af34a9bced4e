# Our form of RP2F, for a protocol whose own method is another.
format: 2
method:
  class_path: RP2F
