# Experience replay: each batch is joined by a batch from 500 old images.
format: 2
method:
  class_path: ER
