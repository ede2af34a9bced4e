# RP2F as its authors' code runs it, without our additions.
format: 1
method:
  class_path: RP2F
  init_args:
    name: rp2f-paper
    order: batch
    head_share: 1.0
    importance: {estimator: perturbation, batches: 2, batch_size: 1024}
    warm_head: false
    solve_head: false
    move_statistics: false
    realign_heads: false
    wide_features: false
    gaussian_head: false
