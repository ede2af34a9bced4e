# How the weight of MUC-MAS's penalty trades the new task against the old ones.
format: 1
protocol: muc-cifar100.yaml
seeds: [0]
variants:
  lambda 0.01: [muc-mas.yaml, {method.regulariser.weight: 0.01}]
  lambda 0.02: [muc-mas.yaml, {method.regulariser.weight: 0.02}]
