# Our RP2F without each of its additions in turn, and without the fusion as the control.
format: 1
protocol: cifar100-small.yaml
seeds: [0]
variants:
  all: rp2f.yaml
  no warm head: [rp2f.yaml, {method.warm_head: false}]
  no solved heads: [rp2f.yaml, {readout.solve_head: false}]
  no moved statistics: [rp2f.yaml, {readout.move_statistics: false}]
  no realigned heads: [rp2f.yaml, {readout.realign_heads: false}]
  no wide features: [rp2f.yaml, {readout.wide_features: false}]
  no Gaussian head: [rp2f.yaml, {readout.gaussian_head: false}]
  no fusion: [rp2f.yaml, {method.fusion: false}]
