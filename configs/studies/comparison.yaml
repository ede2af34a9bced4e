# Every method for a backbone that is not pretrained, on the RP2F paper's three data sets.
# Report it with --average.
format: 1
protocol: [cifar10.yaml, cifar100.yaml, tiny-imagenet.yaml]
seeds: [0, 1, 2, 3, 4]
settings: {data.unrelated: svhn}
variants:
  rp2f: rp2f.yaml
  rp2f-paper: rp2f-paper.yaml
  si: si.yaml
  oewc: oewc.yaml
  lwf: lwf.yaml
  lwm: lwm.yaml
  er: er.yaml
  er-ace: er-ace.yaml
  icarl: icarl.yaml
  der: der.yaml
  derpp: derpp.yaml
  clser: clser.yaml
  gem: gem.yaml
  gpm: gpm.yaml
  adam-nscl: adam-nscl.yaml
  owm: owm.yaml
  eft: eft.yaml
  fas: fas.yaml
  mind: mind.yaml
  dcpoc: dcpoc.yaml
  pass: pass.yaml
  praka: praka.yaml
  abd: abd.yaml
  mas: mas.yaml
  lwf-single: lwf-single.yaml
  muc-mas: muc-mas.yaml
  muc-lwf: muc-lwf.yaml
  frozen: frozen.yaml
  finetune: finetune.yaml
  joint: joint.yaml
