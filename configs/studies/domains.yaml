# The same classes in one domain after another, in three orders. Give the folders with --data.root.
format: 1
protocol: folders.yaml
seeds: [0, 1, 2]
orders: [0, 1, 3]  # on four domains, 2 draws the same order as 0
settings:
  data.scenario: domains
  readouts: [fitted]
variants:
  frozen: frozen.yaml
  rp2f: rp2f.yaml
  joint: joint.yaml
