# MUC against its baselines, without and with exemplars, and the joint runs for the forgetting ratio.
format: 1
protocol: [muc-cifar100.yaml, muc-tiny-imagenet.yaml]
seeds: [0, 1, 2]
variants:
  MAS: mas.yaml
  MUC-MAS: muc-mas.yaml
  LwF: lwf-single.yaml
  MUC-LwF: muc-lwf.yaml
  MAS + exemplars: [mas.yaml, {method.exemplars.budget: 2000}]
  MUC-MAS + exemplars: [muc-mas.yaml, {method.exemplars.budget: 2000}]
  LwF + exemplars: [lwf-single.yaml, {method.exemplars.budget: 2000}]
  MUC-LwF + exemplars: [muc-lwf.yaml, {method.exemplars.budget: 2000}]
  joint: [joint.yaml, {method.prefixes: true}]
