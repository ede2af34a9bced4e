# RP2F as its authors' code runs it, with its own heads.
format: 2
readouts: [native]
method:
  class_path: RP2F
  init_args:
    name: rp2f-paper
    order: batch
    head_share: 1.0
    importance: {estimator: perturbation, batches: 2, batch_size: 1024}
    warm_head: false
