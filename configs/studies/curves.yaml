# Each task's accuracy as later tasks arrive: see the report's `tasks` figures.
format: 1
protocol: cifar100.yaml
seeds: [0]
variants:
  derpp: derpp.yaml
  gpm: gpm.yaml
  rp2f-paper: rp2f-paper.yaml
  rp2f: rp2f.yaml
