"""ER, ER-ACE and iCaRL against Avalanche's, on CIFAR-100's first 20 classes in four tasks.

    pip install avalanche-lib==0.6.0
    python -m benchmarks.replay_check METHOD [--root DIR] [--seeds 0 1 2]

It prints a row of Class-IL ACC for each library. The network, the images, the schedule and the
memory's size are the same. Avalanche averages loss terms that we add up, so its rate is scaled.
"""

import argparse
from statistics import fmean
from tempfile import TemporaryDirectory

import torch
from avalanche.benchmarks import nc_benchmark
from avalanche.core import SupervisedPlugin
from avalanche.training import ER_ACE, ICaRL, Replay
from avalanche.training.plugins import EvaluationPlugin
from avalanche.training.templates import SupervisedTemplate
from torch import nn
from torch.utils.data import TensorDataset
from torchvision import transforms

import rp2f
from benchmarks.speed.trial import Trial, as_floats
from rp2f.data.module import TaskDataModule
from rp2f.index.image_set import ImageSet
from rp2f.networks import ResNet

TASKS, CLASSES, EPOCHS, BATCH, RATE, MEMORY = 4, 20, 3, 32, 0.05, 500
AUGMENT = transforms.Compose([transforms.RandomCrop(32, 4), transforms.RandomHorizontalFlip()])


class Schedule(SupervisedPlugin):
    def __init__(self, method: str) -> None:
        super().__init__()
        self.method = method

    def before_training_epoch(self, strategy: SupervisedTemplate, **_: object) -> None:
        replays = strategy.clock.train_exp_counter > 0
        terms = {"er": 1, "er-ace": 1 + replays, "icarl": CLASSES}[self.method]
        last = strategy.clock.train_exp_epochs == EPOCHS - 1
        for group in strategy.optimizer.param_groups:
            group["lr"] = terms * RATE / (10 if last else 1)


def strategy_for(method: str) -> SupervisedTemplate:
    extractor = ResNet(10, 16).to(memory_format=torch.channels_last)
    model = nn.Sequential(extractor, nn.Linear(extractor.features, CLASSES))
    shared = {
        "optimizer": torch.optim.SGD(model.parameters(), RATE),
        "train_mb_size": BATCH,
        "eval_mb_size": 128,
        "train_epochs": EPOCHS,
        "evaluator": EvaluationPlugin(loggers=[]),
        "plugins": [Schedule(method)],
    }
    if method == "icarl":
        memory = {"memory_size": MEMORY, "buffer_transform": AUGMENT, "fixed_memory": True}
        return ICaRL(feature_extractor=extractor, classifier=model[1], **memory, **shared)
    shared |= {"model": model, "criterion": nn.CrossEntropyLoss(), "mem_size": MEMORY}
    return Replay(**shared) if method == "er" else ER_ACE(batch_size_mem=BATCH, **shared)


def dataset(images: ImageSet) -> TensorDataset:
    own = TensorDataset(as_floats(images), images.labels)
    own.targets = images.labels.tolist()
    return own


def theirs(method: str, data: TaskDataModule, seed: int) -> float:
    torch.manual_seed(seed)
    classes = data.registry.classes[:CLASSES]
    train, test = (dataset(images.select(classes)) for images in (data.train, data.scored))
    benchmark = nc_benchmark(train, test, TASKS, False, shuffle=False, train_transform=AUGMENT)
    strategy = strategy_for(method)
    for experience in benchmark.train_stream:
        strategy.train(experience)
    images, labels = test.tensors
    with torch.no_grad():
        logits = torch.cat([strategy.model.eval()(batch) for batch in images.split(128)])
    return 100 * int((logits.argmax(dim=1) == labels).sum()) / len(labels)


def ours(method: str, data: TaskDataModule, seed: int) -> float:
    with TemporaryDirectory() as folder:
        results = rp2f.run(
            "cifar100-small.yaml",
            f"{method}.yaml",
            data={"root": data.root, "tasks": data.tasks[:TASKS]},
            optimizer={"decay_at": [(EPOCHS - 1) / EPOCHS]},
            trainer={"max_epochs": EPOCHS, "logger": False, "enable_progress_bar": False},
            seed_everything=seed,
            run_dir=folder,
        )
    return results["class_il"]["acc"]


LIBRARIES = {"Avalanche": theirs, "rp2f": ours}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("method", choices=["er", "er-ace", "icarl"])
    parser.add_argument("--root", default="data")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--only", choices=LIBRARIES)
    args = parser.parse_args()
    trial = Trial("cifar100-small", 100 * TASKS // CLASSES, TASKS, EPOCHS, 1, args.root, "cpu", 0)
    data = trial.data(ResNet(10, 16))
    for name in [args.only] if args.only else LIBRARIES:
        scores = [LIBRARIES[name](args.method, data, seed) for seed in args.seeds]
        each = ", ".join(f"{score:.2f}" for score in scores)
        print(f'`{args.method}`,{name},"{each}",{fmean(scores):.2f}', flush=True)


if __name__ == "__main__":
    main()
