# The weight of the robustness prior. Each is the paper's value at 512 features, and rp2f rescales
# it to the backbone's width.
format: 1
protocol: [cifar10.yaml, cifar100.yaml, tiny-imagenet.yaml]
seeds: [0]
variants:
  lambda 0: [rp2f-paper.yaml, {method.prior_weight: 0}]
  lambda 1e-7: [rp2f-paper.yaml, {method.prior_weight: 1.0e-7}]
  lambda 1e-6: [rp2f-paper.yaml, {method.prior_weight: 1.0e-6}]
  lambda 1e-5: [rp2f-paper.yaml, {method.prior_weight: 1.0e-5}]
  lambda 1e-4: [rp2f-paper.yaml, {method.prior_weight: 1.0e-4}]
