# CLS-ER: 500 old images, against two moving averages of the network.
format: 2
method:
  class_path: CLSER
