# B50 Inc10 in PyCIL's class order, at a size for a CPU: replay against methods that keep no image.
format: 1
protocol: cifar100-small.yaml
seeds: [0]
settings:
  data: {first_task: 50, tasks: 6, class_order_seed: 1993}
  readouts: [native, fitted]
variants:
  finetune: finetune.yaml
  frozen: frozen.yaml
  er: er.yaml
  er-ace: er-ace.yaml
  icarl: icarl.yaml
  rp2f: rp2f.yaml
