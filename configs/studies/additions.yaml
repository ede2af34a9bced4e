# Our RP2F without each of its additions in turn, and fine-tuning with all of them as the control.
format: 1
protocol: cifar100-small.yaml
seeds: [0]
variants:
  all: rp2f.yaml
  without A: [rp2f.yaml, {method.warm_head: false}]
  without B: [rp2f.yaml, {method.solve_head: false}]
  without C: [rp2f.yaml, {method.move_statistics: false}]
  without D: [rp2f.yaml, {method.realign_heads: false}]
  without E: [rp2f.yaml, {method.wide_features: false}]
  without F: [rp2f.yaml, {method.gaussian_head: false}]
  without fusion: [rp2f.yaml, {method.fusion: false}]
