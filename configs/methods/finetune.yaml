# The lower bound: each task in turn, with nothing against forgetting.
format: 2
method:
  class_path: Finetune
