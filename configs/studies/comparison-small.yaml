# The RP2F paper's comparison at a size for a CPU, under both read-outs. The protocol tunes the
# methods' own options. A method that has none to tune takes its searched learning rate here.
format: 1
protocol: cifar100-small.yaml
seeds: [0]
settings: {readouts: [native, fitted]}
variants:
  si: si.yaml
  oewc: oewc.yaml
  lwf: lwf.yaml
  lwm: lwm.yaml
  der: der.yaml
  derpp: derpp.yaml
  clser: clser.yaml
  gem: gem.yaml
  gpm: gpm.yaml
  adam-nscl: adam-nscl.yaml
  owm: owm.yaml
  pass: pass.yaml
  praka: praka.yaml
  abd: abd.yaml
  rp2f: rp2f.yaml
  rp2f-paper: [rp2f-paper.yaml, {readouts: [native, fitted]}]
  frozen: frozen.yaml
  finetune: finetune.yaml
  joint: joint.yaml
  # These have no encoder that all tasks share, and so only their own read-out.
  eft: [eft.yaml, {readouts: null, optimizer.lr: 0.1}]
  fas: [fas.yaml, {readouts: null, optimizer.lr: 0.8}]
  mind: [mind.yaml, {readouts: null}]
  dcpoc: [dcpoc.yaml, {readouts: null}]
