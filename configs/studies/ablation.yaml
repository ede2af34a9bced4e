# The RP2F paper's ablation: three estimates of importance, without and with the robustness prior.
format: 1
protocol: [cifar100.yaml, tiny-imagenet.yaml]
seeds: [0, 1, 2]
variants:
  identity: [rp2f-paper.yaml, {method.importance.estimator: identity, method.prior_weight: 0}]
  identity + prior: [rp2f-paper.yaml, {method.importance.estimator: identity}]
  Fisher: [rp2f-paper.yaml, {method.importance.estimator: fisher, method.prior_weight: 0}]
  Fisher + prior: [rp2f-paper.yaml, {method.importance.estimator: fisher}]
  perturbation: [rp2f-paper.yaml, {method.prior_weight: 0}]
  perturbation + prior: rp2f-paper.yaml
