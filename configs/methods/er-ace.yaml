# ER with an asymmetric cross-entropy: new images cannot push the old classes down.
format: 2
method:
  class_path: ERACE
