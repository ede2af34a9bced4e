"""Avalanche's version of a method on the small protocol, to check ours against.

    pip install avalanche-lib==0.6.0
    python -m benchmarks.avalanche_check METHOD WEIGHT [--root DIR]

The network, the images and the schedule are ours. The training loop, the method, and the
augmentation, which is torchvision's, are not. WEIGHT is our `weight` or `logit_weight`.
"""

import argparse

import torch
from avalanche.benchmarks import benchmark_from_datasets, with_classes_timeline, with_task_labels
from avalanche.benchmarks.utils import _make_taskaware_classification_dataset
from avalanche.core import SupervisedPlugin
from avalanche.models import MultiTaskModule
from avalanche.training import DER, Naive
from avalanche.training.plugins import (
    EvaluationPlugin,
    EWCPlugin,
    LwFPlugin,
    SynapticIntelligencePlugin,
)
from torch import Tensor, nn
from torch.utils.data import TensorDataset
from torchvision import transforms

from benchmarks.speed.trial import Trial, as_floats
from rp2f.data.module import TaskDataModule
from rp2f.index.image_set import ImageSet
from rp2f.methods.parts.implicit import step_implicitly
from rp2f.networks import ResNet
from rp2f.results.metrics import Row, acc, bwt

TASKS, CLASSES, EPOCHS, BATCH, RATE = 10, 10, 5, 32, 0.05


class MultiHead(MultiTaskModule):
    def __init__(self) -> None:
        super().__init__()
        self.extractor = ResNet(10, 16)
        self.heads = nn.ModuleList(
            nn.Linear(self.extractor.features, CLASSES) for _ in range(TASKS)
        )

    def forward_single_task(self, x: Tensor, task_label: int) -> Tensor:
        return self.heads[task_label](self.extractor(x))

    def forward_all_tasks(self, x: Tensor) -> dict[int, Tensor]:
        features = self.extractor(x)
        return {task: head(features) for task, head in enumerate(self.heads)}


class OneHead(nn.Module):
    """Avalanche's DER takes no task labels, so a task is told to it at test time alone."""

    def __init__(self) -> None:
        super().__init__()
        self.extractor = ResNet(10, 16)
        self.head = nn.Linear(self.extractor.features, TASKS * CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.extractor(x))

    def forward_single_task(self, x: Tensor, task_label: int) -> Tensor:
        return self(x).split(CLASSES, dim=1)[task_label]


class Schedule(SupervisedPlugin):
    def before_training_epoch(self, strategy: Naive, **_: object) -> None:
        last = strategy.clock.train_exp_epochs == EPOCHS - 1
        for group in strategy.optimizer.param_groups:
            group["lr"] = RATE / 10 if last else RATE


class ImplicitEWC(EWCPlugin):
    """Avalanche's importance and penalty under our implicit step, which keeps SGD stable."""

    def before_update(self, strategy: Naive, **_: object) -> None:
        if task := strategy.clock.train_exp_counter:
            importance = {name: kept.data for name, kept in self.importances[task - 1].items()}
            rate = strategy.optimizer.param_groups[0]["lr"]
            step_implicitly(strategy.model, importance, rate * self.ewc_lambda)


def strategy_for(method: str, weight: float, device: str) -> Naive | DER:
    model = (OneHead() if method == "derpp" else MultiHead()).to(memory_format=torch.channels_last)
    shared = {
        "model": model,
        "optimizer": torch.optim.SGD(model.parameters(), RATE),
        "train_mb_size": BATCH,
        "train_epochs": EPOCHS,
        "device": device,
        "evaluator": EvaluationPlugin(loggers=[]),
    }
    if method == "derpp":
        return DER(mem_size=500, alpha=weight, beta=0.5, plugins=[Schedule()], **shared)
    plugins = {
        "finetune": [],
        # Its importances add up to half of ours: see docs/results.md.
        "oewc": [ImplicitEWC(2 * weight, mode="online", decay_factor=1.0)],
        # Its penalty has a factor of one half.
        "si": [SynapticIntelligencePlugin(2 * weight, eps=1.0, excluded_parameters=["heads"])],
        "lwf": [LwFPlugin(alpha=weight, temperature=2)],
    }
    return Naive(plugins=[Schedule(), *plugins[method]], **shared)


def training_set(data: TaskDataModule, task: int, method: str, trial: Trial) -> object:
    images, one_head = data.training_images(range(task, task + 1)), method == "derpp"
    if method == "oewc":  # it measures importance on batches in the stored order, which is by class
        images = images.take(torch.randperm(len(images)))
    if trial.share < 1:
        images = images.take(
            torch.randperm(len(images))[: BATCH * trial.part(len(images) // BATCH)]
        )
    labels = images.labels + (task * CLASSES if one_head else 0)
    augment = transforms.Compose([transforms.RandomCrop(32, 4), transforms.RandomHorizontalFlip()])
    return _make_taskaware_classification_dataset(
        TensorDataset(as_floats(images), labels),
        transform_groups={"train": (augment, None), "eval": (None, None)},
        targets=labels.tolist(),
        task_labels=0 if one_head else task,
    )


@torch.no_grad()
def accuracy(model: MultiHead | OneHead, images: ImageSet, task: int, device: str) -> float:
    batches = as_floats(images).to(device).split(128)
    logits = torch.cat([model.eval().forward_single_task(x, task) for x in batches])
    return 100 * int((logits.argmax(1).cpu() == images.labels).sum()) / len(images)


def learn(method: str, weight: float, trial: Trial) -> tuple[list[Row], float]:
    """The Task-IL matrix, and the seconds of training."""
    torch.manual_seed(trial.seed)
    strategy = strategy_for(method, weight, trial.device)
    data = trial.data(strategy.model.extractor)
    sets = [training_set(data, task, method, trial) for task in range(trial.learnt)]

    benchmark = with_task_labels(with_classes_timeline(benchmark_from_datasets(train=sets)))
    matrix, seconds = [], 0.0
    for task, experience in enumerate(benchmark.train_stream):
        began = trial.now()
        strategy.train(experience)
        seconds += trial.now() - began
        scored = enumerate(map(data.scored_set, range(task + 1)))
        matrix.append([accuracy(strategy.model, images, k, trial.device) for k, images in scored])
        print(f"After task {task + 1}: {matrix[-1]}", flush=True)
    return matrix, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("method", choices=["finetune", "si", "oewc", "lwf", "derpp"])
    parser.add_argument("weight", type=float)
    parser.add_argument("--root", default="data")
    args = parser.parse_args()
    trial = Trial("cifar100-small", TASKS, TASKS, EPOCHS, 1.0, args.root, "cpu", seed=0)
    matrix, seconds = learn(args.method, args.weight, trial)
    print(f"{args.method}: Task-IL ACC {acc(matrix):.2f}, BWT {bwt(matrix):+.2f}, {seconds:.0f} s")


if __name__ == "__main__":
    main()
