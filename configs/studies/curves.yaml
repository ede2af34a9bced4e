# Each task's accuracy as later tasks arrive: see the report's `tasks` figures. The paper sets RP2F
# beside DER++ and GPM, which rp2f does not have.
format: 1
protocol: cifar100.yaml
seeds: [0]
variants:
  rp2f: rp2f.yaml
  rp2f-paper: rp2f-paper.yaml
  finetune: finetune.yaml
