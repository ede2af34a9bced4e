"""Avalanche's fine-tuning on the small protocol.

The network, the images and the schedule are ours. The training loop is Avalanche's, and the
augmentation is torchvision's.
"""

import torch
from avalanche.benchmarks import benchmark_from_datasets, with_classes_timeline, with_task_labels
from avalanche.benchmarks.utils import _make_taskaware_classification_dataset
from avalanche.core import SupervisedPlugin
from avalanche.models import MultiTaskModule
from avalanche.training import Naive
from avalanche.training.plugins import EvaluationPlugin
from torch import Tensor, nn
from torch.utils.data import TensorDataset
from torchvision import transforms

from benchmarks.speed.trial import Trial, accuracy, as_floats
from rp2f.data.module import TaskDataModule
from rp2f.networks import ResNet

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


class Schedule(SupervisedPlugin):
    def before_training_epoch(self, strategy: Naive, **_: object) -> None:
        last = strategy.clock.train_exp_epochs == EPOCHS - 1
        for group in strategy.optimizer.param_groups:
            group["lr"] = RATE / 10 if last else RATE


def training_set(data: TaskDataModule, task: int, trial: Trial) -> object:
    images = data.training_images(range(task, task + 1))
    if trial.share < 1:
        count = BATCH * trial.part(len(images) // BATCH)
        images = images.take(torch.randperm(len(images))[:count])
    augment = transforms.Compose([transforms.RandomCrop(32, 4), transforms.RandomHorizontalFlip()])
    return _make_taskaware_classification_dataset(
        TensorDataset(as_floats(images), images.labels),
        transform_groups={"train": (augment, None), "eval": (None, None)},
        targets=images.labels.tolist(),
        task_labels=task,
    )


def main() -> None:
    trial, _ = Trial.from_arguments()
    torch.manual_seed(trial.seed)
    model = MultiHead().to(memory_format=torch.channels_last)
    strategy = Naive(
        model=model,
        optimizer=torch.optim.SGD(model.parameters(), RATE),
        train_mb_size=BATCH,
        train_epochs=EPOCHS,
        device=trial.device,
        evaluator=EvaluationPlugin(loggers=[]),
        plugins=[Schedule()],
    )
    data = trial.data(model.extractor)
    sets = [training_set(data, task, trial) for task in range(trial.learnt)]
    benchmark = with_task_labels(with_classes_timeline(benchmark_from_datasets(train=sets)))
    training = 0.0
    for experience in benchmark.train_stream:
        began = trial.now()
        strategy.train(experience)
        training += trial.now() - began
    trial.answer(accuracy(model.extractor, model.heads[: trial.learnt], data), training=training)


if __name__ == "__main__":
    main()
