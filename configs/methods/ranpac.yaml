# RanPAC: adapters on the first task, then ridge regression on random features.
format: 2
method:
  class_path: RanPAC
