"""Callbacks and networks that tests name in `rp2f fit` options, to watch or disturb a run."""

import os
import signal
import time
from copy import deepcopy
from pathlib import Path
from typing import ClassVar

import torch
from lightning import Callback
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.loggers import Logger
from torch import nn
from torch.utils.data import Dataset

from rp2f.methods import Method
from rp2f.networks import Backbone


class AtBatch(Callback):
    """Acts on one process, after the second batch of an epoch of a task's main phase."""

    only_watches = True  # the run that continues is as if it had not been there

    def __init__(self, task: int, epoch: int, action: str, rank: int = 0):
        self.moment = (task, epoch, 1, rank)
        self.action = action

    def on_train_batch_end(self, trainer, phase, outputs, batch, index):
        now = (phase.lesson.task + 1, trainer.current_epoch + 1, index, trainer.global_rank)
        if phase.name != "train" or now != self.moment:
            return
        if self.action == "poison":
            next(phase.groups[0][0].parameters()).data.fill_(float("nan"))
        elif self.action == "wait":
            trainer.logger.save()
            Path(trainer.default_root_dir, "waiting").touch()
            time.sleep(240)
        else:
            os.kill(os.getpid(), signal.Signals[self.action])


class StopEveryEpoch(Callback):
    """Lets one epoch finish in each start of the program, and interrupts the next."""

    only_watches = True
    epochs = 0

    def on_train_batch_end(self, trainer, phase, outputs, batch, index):
        if StopEveryEpoch.epochs and index == min(1, trainer.num_training_batches - 1):
            StopEveryEpoch.epochs = 0
            os.kill(os.getpid(), signal.SIGTERM)

    def on_train_epoch_end(self, trainer, phase):
        StopEveryEpoch.epochs += 1


class Dump(Checkpoint):
    """Saves each process's own state after the module's end-of-epoch work and again at its end."""

    only_watches = True

    def __init__(self, folder: str):
        self.folder = Path(folder)

    def on_train_start(self, trainer, phase):
        own_work = phase.on_train_epoch_end

        def then_dump():
            own_work()
            self._dump(trainer, phase, "early")

        phase.on_train_epoch_end = then_dump

    def on_train_epoch_end(self, trainer, phase):
        self._dump(trainer, phase, "late")

    def _dump(self, trainer, phase, when):
        name = f"{phase.lesson.task}-{phase.name}-{trainer.current_epoch}-{when}"
        torch.save(phase.method.state_dict(), self.folder / f"{name}.{trainer.global_rank}")


class Perceptron(Backbone):
    """Linear layers, LayerNorm and dropout: nothing that a ResNet has."""

    def __init__(self):
        super().__init__(features=12)
        self.layers = nn.Sequential(
            *(nn.Flatten(), nn.Linear(192, 16), nn.LayerNorm(16), nn.GELU(), nn.Dropout(0.1)),
            *(nn.Linear(16, 12), nn.LayerNorm(12)),
        )

    def forward(self, images):
        return self.layers(images)


class Shrink(Callback):
    """Changes the training."""

    def on_train_batch_end(self, trainer, phase, outputs, batch, index):
        for weight in phase.method.parameters():
            weight.data *= 0.99


class Separable(Backbone):
    def __init__(self):
        super().__init__(features=16)
        self.layers = nn.Sequential(
            *(nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 3, groups=8), nn.ReLU(), nn.Conv2d(8, 16, 1))
        )

    def forward(self, images):
        return self.layers(images).mean(dim=(2, 3))


class HalfFrozen(Backbone):
    """It freezes two weights and thaws one: when it is built, and when its weights are loaded."""

    pretrained = True

    def __init__(self):
        super().__init__(features=4)
        self.layers = nn.Sequential(*(nn.Conv2d(n, 4, 3, 1, 1, bias=False) for n in (3, 4, 4, 4)))
        self.layers[0].requires_grad_(False)
        self.layers[2].requires_grad_(False)

    def load_pretrained(self):
        for weight in self.parameters():
            nn.init.normal_(weight, std=0.2, generator=torch.Generator().manual_seed(0))
        self.layers[1].requires_grad_(False)
        self.layers[2].requires_grad_(True)

    def forward(self, images):
        return self.layers(images).mean(dim=(2, 3))


class AllFrozen(HalfFrozen):
    def load_pretrained(self):
        super().load_pretrained()
        self.requires_grad_(False)


class Distilling(Method):
    """A newcomer's first method, which keeps a `deepcopy` as its teacher."""

    def __init__(self, copies: str = "extractor", when: str = "begin"):
        super().__init__()
        self.copies, self.when = copies, when
        self.teacher = None

    def begin_task(self, lesson):
        if self.when == "begin":
            self._copy()

    def end_task(self, lesson):
        if self.when == "end":
            self._copy()

    def _copy(self):
        both = nn.Sequential(self.extractor, self.heads)
        self.teacher = deepcopy({"extractor": self.extractor, "both": both}.get(self.copies, self))
        self.teacher.eval()

    def losses(self, batch, lesson):
        losses = super().losses(batch, lesson)
        if lesson.task:
            with torch.no_grad():
                old = self.teacher(batch.images)
            new = (self.extractor if self.copies == "extractor" else self)(batch.images)
            losses["distillation"] = (new[:, : old.shape[1]] - old).square().mean()
        return losses


class Fixed(Backbone):
    """Stands in for a pretrained encoder."""

    pretrained = True

    def __init__(self, seed: int = 0):
        super().__init__(features=40)
        weight = torch.randn(40, 192, generator=torch.Generator().manual_seed(seed))
        self.weight = nn.Parameter(weight / 4)

    def forward(self, images):
        return ((images.flatten(1) - 0.5) @ self.weight.T).relu()


class Patches(Dataset):
    """Twelve classes of noisy colours, with numbers for labels."""

    def __init__(self, each: int, seed: int = 0):
        colours = torch.rand(12, 3, 1, 1, generator=torch.Generator().manual_seed(0))
        noise = torch.rand(12 * each, 3, 8, 8, generator=torch.Generator().manual_seed(seed + 1))
        self.images = 0.8 * colours.repeat(each, 1, 1, 1) + 0.2 * noise

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.images[index], index % 12


class Notebook(Logger):
    """Keeps what it is told, for all of its instances."""

    name, version = "notebook", 0
    entries: ClassVar[list] = []

    def log_hyperparams(self, params):
        self.entries.append(("hyperparameters", params))

    def log_metrics(self, metrics, step=None):
        self.entries.append((step, metrics))

    def finalize(self, status):
        self.entries.append(("end", status))


class Batches(Callback):
    """Keeps the labels and images of every training batch."""

    only_watches = True
    seen: ClassVar[list] = []

    def on_train_batch_end(self, trainer, phase, outputs, batch, index):
        self.seen.append(batch)
