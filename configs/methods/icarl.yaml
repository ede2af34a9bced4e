# iCaRL: distillation, 500 herded old images, and the nearest mean of those.
format: 2
method:
  class_path: ICaRL
