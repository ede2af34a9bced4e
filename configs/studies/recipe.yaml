# The Muon recipe for RP2F, for its best rival that takes all of it, and for both bounds.
format: 1
protocol: cifar100-small.yaml
seeds: [0]
settings: {recipe: muon, trainer.max_epochs: 20}
variants:
  frozen: frozen.yaml
  lwf: [lwf.yaml, {readouts: [fitted, native]}]
  rp2f: rp2f.yaml
  joint: [joint.yaml, {readouts: [fitted, native]}]
