# One pass over three Si-Blurry streams of CIFAR-100. Only ER and ER-ACE replay, from 500 images.
format: 1
protocol: cifar100-small.yaml
seeds: [0, 1, 2]
orders: [0, 1, 2]
settings:
  data: {scenario: blurry, batch_size: 16, score_every: 5000}
  readouts: [native, fitted]
variants:
  frozen: [frozen.yaml, {readouts: [fitted]}]
  er: er.yaml
  er-ace: er-ace.yaml
  rp2f: [rp2f.yaml, {readouts: [fitted]}]
  rp2f with boundaries: [rp2f.yaml, {readouts: [fitted], data.window: null}]
