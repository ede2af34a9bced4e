# The MUC studies at a size for a CPU.
format: 1
protocol: cifar100-small.yaml
seeds: [0]
settings: {data.unrelated: svhn}
variants:
  MAS: mas.yaml
  MUC-MAS: muc-mas.yaml
  LwF: lwf-single.yaml
  MUC-LwF: muc-lwf.yaml
  MAS + exemplars: [mas.yaml, {method.exemplars.budget: 2000}]
  MUC-MAS + exemplars: [muc-mas.yaml, {method.exemplars.budget: 2000}]
  LwF + exemplars: [lwf-single.yaml, {method.exemplars.budget: 2000}]
  MUC-LwF + exemplars: [muc-lwf.yaml, {method.exemplars.budget: 2000}]
  MUC-MAS at half lambda: [muc-mas.yaml, {method.regulariser.weight: 0.5}]
  joint: joint.yaml
