# The same small search for every comparison method, on the first three tasks. Each grid starts with
# the published setting. The winners are the protocol's `tuned` key.
format: 1
protocol: cifar100-small.yaml
search: {tasks: 3, by: task_il, only: true}
variants:
  si:
    - si.yaml
    - grid: {method.weight: [0.5, 5, 50]}
    - &statistics {grid: {readout.task_statistics: [false, true]}}
  oewc:
    - oewc.yaml
    - grid: [{method: {weight: 10, implicit: false}}, {method: {weight: [10, 100, 1], implicit: true}}]
    - *statistics
  lwf: [lwf.yaml, {grid: {method.weight: [1, 3, 10]}}, *statistics]
  lwm:
    - lwm.yaml
    - grid:
        - method: {weight: [1, 3], attention_weight: 1}
        - method: {weight: [3, 10], attention_weight: 0.2}
        - method: {weight: 3, attention_weight: 0.04}
    - *statistics
  der: [der.yaml, {grid: {method.logit_weight: [0.3, 0.1, 1]}}, *statistics]
  derpp: [derpp.yaml, {grid: {method.logit_weight: [0.3, 0.1, 1, 0.03, 0.01]}}, *statistics]
  clser:
    - clser.yaml
    - grid:
        - method: {weight: 0.15, decay: [0.999, 0.95, 0.8]}
        - method: {weight: [0.5, 0.05], decay: 0.95}
    - *statistics
  gem: [gem.yaml, {grid: {method.margin: [0.5, 0.1, 1, 3, 10]}}, *statistics]
  gpm: [gpm.yaml, {grid: {method.threshold: [0.965, 0.99, 0.997, 0.999, 0.9997, 0.9999]}}]
  adam-nscl:
    - adam-nscl.yaml
    - grid:
        - method: {first_lr: 0.0001, lr: 0.00005, classifier_lr: 0.001}
        - method: {first_lr: 0.001, lr: 0.0005, classifier_lr: 0.003}
        - method: {first_lr: 0.001, lr: 0.003, classifier_lr: 0.01}
        - method: {first_lr: 0.003, lr: 0.01, classifier_lr: 0.03}
    - *statistics
  owm: [owm.yaml, {grid: {method.alpha: [1, 100, 10000, 1000000, 100000000]}}]
  eft: [eft.yaml, {grid: {optimizer.lr: [0.05, 0.1, 0.2]}}]
  fas: [fas.yaml, {grid: {optimizer.lr: [0.05, 0.1, 0.2, 0.4, 0.8, 1.6]}}]
  mind:
    - mind.yaml
    - grid:
        - method: {lr: [0.035, 0.01, 0.1], teacher_lr: 0.005}
        - method: {lr: 0.003, teacher_lr: 0.002}
  dcpoc: [dcpoc.yaml, {grid: {method.lr: [0.0001, 0.001, 0.003]}}]
  pass:
    - pass.yaml
    - grid:
        - method: {distillation_weight: 10, prototype_weight: 10}
        - method: {distillation_weight: [1, 0.2, 0.05, 0.01], prototype_weight: 1}
    - *statistics
  praka:
    - praka.yaml
    - grid:
        - method: {distillation_weight: 15, prototype_weight: 15}
        - method: {distillation_weight: [1, 0.2, 0.05], prototype_weight: 1}
    - *statistics
  abd: [abd.yaml, {grid: {method.weight: [0.1, 0.5, 2, 0.02]}}, *statistics]
