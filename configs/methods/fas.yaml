# Filter Atom Swapping: each task builds the kernels from atoms of its own.
format: 2
method:
  class_path: FAS
