"""An encoder, its read-outs, classes by name, preprocessing and the method's memory."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rp2f.data.augment import Normalisation
from rp2f.data.features import FeatureLookup
from rp2f.errors import InputError, as_input_error, require_range
from rp2f.index.classes import ClassRegistry
from rp2f.index.image_index import ImageIndex
from rp2f.index.image_set import ImageSet
from rp2f.model.building import build_network, build_readouts, trusting
from rp2f.networks.backbone import channels_last
from rp2f.networks.copies import copies_in, restore_copies
from rp2f.networks.network import Network
from rp2f.networks.normalisation import eval_mode
from rp2f.readouts.base import Logits
from rp2f.readouts.class_statistics import ClassStatistics
from rp2f.readouts.fitted import FittedReadout
from rp2f.readouts.series import ScoredImages
from rp2f.storage.checkpoint import Checkpoint, require_replaceable, write_checkpoint
from rp2f.storage.schema import PHOTOS, STATISTICS, ModelMetadata, index_in, index_tensors, under

_CANNOT_BUILD = "This rp2f cannot build the model in {}"
_NEVER = -1e30  # the logit of a class that a read-out cannot answer


class Model(nn.Module):
    """Chooses among all classes or, given a `task` counted from 1, among that one's."""

    def __init__(self, metadata: ModelMetadata, method: Network) -> None:
        super().__init__()
        self.metadata = metadata
        self.method = method
        self.readouts = nn.ModuleDict(
            {_key(name): each for name, each in build_readouts(metadata, method).items()}
        )
        self.index = ImageIndex.empty()
        self.memory: dict[str, Tensor] = {}  # the method's, while only its network is built

    @classmethod
    def open(
        cls, checkpoint: Checkpoint, trust: str | Sequence[str] = (), *, to_learn: bool = False
    ) -> Self:
        """`trust` names the modules that the checkpoint may have imported."""
        modules = [trust] if isinstance(trust, str) else trust
        with (
            as_input_error(_CANNOT_BUILD.format(checkpoint.path)),
            trusting(modules, checkpoint.path),
        ):
            model = cls(checkpoint.model, build_network(checkpoint.model, to_learn=to_learn))
        return model.load(checkpoint)

    def load(self, checkpoint: Checkpoint) -> Self:
        """Restore a newly built model from a checkpoint, and check that it can predict."""
        with as_input_error(_CANNOT_BUILD.format(checkpoint.path)):
            self.restore(checkpoint)
            self._try_out()
        return self.eval()

    def restore(self, checkpoint: Checkpoint) -> None:
        """Grow a newly built model to the saved tasks, and give it the saved tensors."""
        saved, tensors, method = checkpoint.model, checkpoint.tensors, self.method
        assert saved.preprocessing.size is not None
        unfit = InputError(f"The weights in {checkpoint.path} do not fit its own settings.")
        classes, numbers = sum(map(len, saved.lessons)), sum(map(Tensor.numel, tensors.values()))
        if classes * method.extractor.features > numbers:
            raise unfit
        with torch.random.fork_rng(devices=[]):
            method.check(classes, saved.preprocessing.size)
            method.grow(map(len, saved.lessons), saved.preprocessing.size)
        self.index, statistics = index_in(tensors), under(STATISTICS, tensors)
        tensors = {n: t for n, t in tensors.items() if not n.startswith((PHOTOS, STATISTICS))}
        if type(method) is Network:
            used = ("method.extractor.", "method.heads.", "readouts.")
            self.memory = {name: t for name, t in tensors.items() if not name.startswith(used)}
        try:
            restore_copies(method, saved.copies)
            self.load_state_dict({n: t for n, t in tensors.items() if n not in self.memory})
            if statistics:
                rank = self.fitted.options.class_axes
                self.fitted.gaussians.restore(ClassStatistics.read(statistics), rank)
        except (RuntimeError, KeyError, AssertionError) as error:
            raise unfit from error
        self.set_trainable(saved.trainable)
        self.metadata = replace(saved, settings=self.metadata.settings)
        channels_last(self)

    def set_trainable(self, trainable: Mapping[str, bool]) -> None:
        """Freeze and thaw the method's weights as loading a pretrained backbone once did."""
        for name, weight in self.method.named_parameters():
            weight.requires_grad_(bool(trainable.get(name, weight.requires_grad)))

    def stored(self) -> tuple[ModelMetadata, dict[str, Tensor]]:
        copies = copies_in(self.method) if type(self.method) is not Network else {}
        tensors = self.state_dict() | self.memory | index_tensors(self.index)
        if statistics := self.statistics:
            tensors |= {STATISTICS + name: t for name, t in statistics.written().items()}
        return replace(self.metadata, copies=copies), tensors

    def readout_numbers(self) -> int:
        """Count the numbers that the first read-out stores."""
        kept = [*next(iter(self.readouts.values())).state_dict().values()]
        if self.predicts_by_statistics and (statistics := self.statistics):
            kept += statistics.written().values()
        return sum(tensor.numel() for tensor in kept)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint. It replaces an earlier one, and no other kind of file."""
        require_replaceable(file := Path(path).expanduser())
        write_checkpoint(file, *self.stored())

    @property
    def registry(self) -> ClassRegistry:
        return self.metadata.registry(self.index)

    @property
    def fitted(self) -> FittedReadout:
        readout = self.readouts["fitted"]
        assert isinstance(readout, FittedReadout)
        return readout

    @property
    def statistics(self) -> ClassStatistics | None:
        return self.fitted.gaussians.statistics if "fitted" in self.readouts else None

    @property
    def predicts_by_statistics(self) -> bool:
        """Whether it answers from its classes' statistics."""
        return self.metadata.readouts[0] == "fitted" and self.statistics is not None

    @property
    def in_series(self) -> bool:
        """Whether its photos may come in series: a user's own, and not a public data set's."""
        return not self.metadata.sources

    @property
    def leaves_series_out(self) -> bool:
        """Whether its scores can. With a second read-out, which could not, neither does."""
        return self.in_series and self.predicts_by_statistics and len(self.readouts) == 1

    def forget_features(self, keys: Tensor) -> None:
        """Keep no feature of these photos. They still count in their classes' statistics."""
        kept = self.index.kept & ~torch.isin(self.index.keys, keys)
        self.index = replace(self.index, kept=kept)
        if statistics := self.statistics:
            self.fitted.gaussians.statistics = statistics.without_features(keys)

    def holdout_kind(self, scored: Tensor) -> str | None:
        """Say how the photos with these keys are held out, as `results.json` does."""
        if not torch.isin(scored, self.index.held_out).any():
            return None
        return "series" if self.leaves_series_out else "photos"

    def scored_features(self, features: Tensor, photos: ScoredImages) -> Tensor:
        """Return the Gaussian head's logits as a score counts them."""
        head = self.fitted.gaussians
        if self.leaves_series_out:
            return head.without_series(self.index, features, photos)
        return head(features)

    def scored_logits(
        self, inputs: Tensor, photos: ScoredImages, task: int, readout: str
    ) -> Logits:
        """Return `logits` as a score counts them: with each held-out photo's series left out."""
        if not (self.leaves_series_out and (photos.held_as >= 0).any()):
            return self.logits(inputs, task, readout)
        metadata, features = self.metadata, self.fitted.features(self.method, inputs)
        logits = self.scored_features(features, photos)
        if metadata.lessons == metadata.tasks and self.fitted.has_task_heads:
            return Logits(logits, self.fitted.task_logits(self.method, features, task))
        return Logits(logits, self.within(logits, task))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def has_encoder_of(self, other: "Model", but: Collection[str] = ()) -> bool:
        """Whether the fitted read-outs' encoders have the same tensors, to the bit."""
        a, b = (m.method.extractor.state_dict() | m.fitted.statistics.read() for m in (self, other))
        return a.keys() == b.keys() and all(a[key].equal(b[key]) for key in a if key not in but)

    def require_statistics(self, purpose: str) -> None:
        if not self.predicts_by_statistics:
            raise InputError(
                f"{purpose} needs each class's statistics, and this {self.metadata.method} "
                "model answers without them. One that is fitted with --readouts '[fitted]' has "
                "them."
            )

    @property
    def tasks(self) -> list[list[str]]:
        """The class names of each task that it can answer for: those finished, or else begun."""
        return [list(task) for task in self.metadata.tasks[: self.metadata.learnt or None]]

    @property
    def classes(self) -> list[str]:
        """In the order of the outputs."""
        return [*chain(*self.tasks)]

    def choices(self, task: int | None) -> list[tuple[str, int]]:
        """The class and the task of each output."""
        if task is not None:
            require_range("task", task, at_least=1, at_most=len(self.tasks))
            if not self.tasks[task - 1]:
                raise InputError(f"Task {task} has no class left.")
        numbered = enumerate(self.tasks, start=1)
        return [(name, t) for t, names in numbered for name in names if task in (None, t)]

    def logits(self, inputs: Tensor, task: int | None = None, readout: str = "") -> Logits:
        """For normalised images and a task counted from 0, by default from the first read-out."""
        metadata, own = self.metadata, self.readouts[_key(readout or self.metadata.readouts[0])]
        as_taught = metadata.lessons == metadata.tasks
        if as_taught and own.has_task_heads:
            found = own(self.method, inputs, task)
            return Logits(found.class_il[:, : len(self.classes)], found.task_il)
        logits = own(self.method, inputs).class_il
        logits = logits if own.by_class else self._by_class(logits)
        return Logits(logits, self.within(logits, task))

    def within(self, logits: Tensor, task: int | None) -> Tensor:
        """Those of a task's classes."""
        if task is None:
            return logits
        first = self.metadata.first_label(task)
        return logits[:, first : first + len(self.metadata.tasks[task])]

    def normalised(self, images: Tensor) -> Tensor:
        """From RGB [N, 3, H, W], from 0 to 1."""
        how = self.metadata.preprocessing
        mean, std = (images.new_tensor(each).view(-1, 1, 1) for each in (how.mean, how.std))
        return (images - mean) / std

    def lookup(
        self, images: ImageSet, encode: Callable[[Tensor], Tensor] | None = None
    ) -> FeatureLookup:
        """Of the fitted read-out's features, or of what `encode` makes of normalised images."""
        normalise = Normalisation(self.metadata.preprocessing, self.device)
        own = encode or partial(self.fitted.features, self.method)
        return FeatureLookup(images, self, lambda pixels: own(normalise(pixels.to(self.device))))

    def forward(self, images: Tensor, task: int | None = None) -> Tensor:
        """Probabilities. `images` is RGB [N, 3, H, W], from 0 to 1."""
        logits = self.logits(self.normalised(images), None if task is None else task - 1)
        return (logits.class_il if task is None else logits.task_il).softmax(dim=1)

    def _by_class(self, logits: Tensor) -> Tensor:
        """From the method's outputs, of which a class may have several, or none."""
        outputs = [*chain(*self.metadata.lessons)][: logits.shape[1]]
        columns: dict[str | None, list[int]] = {name: [] for name in self.classes}
        for column, name in enumerate(outputs):
            columns.get(name, []).append(column)
        most = max(1, *map(len, columns.values()))
        index = [own + [len(outputs)] * (most - len(own)) for own in columns.values()]
        padded = F.pad(logits, (0, 1), value=_NEVER)
        chosen = padded.index_select(1, torch.tensor(index, device=logits.device).flatten())
        return chosen.view(-1, len(index), most).logsumexp(dim=2)

    @torch.no_grad()
    def _try_out(self) -> None:
        """A read-out's tensors are stored in any shape, so only a pass shows that they fit."""
        image, tasks = torch.zeros(1, 3, *self.method.image_size), self.tasks
        with eval_mode(self):
            for name in self.metadata.readouts:
                widths = [each.shape[1] for each in self.logits(image, len(tasks) - 1, name)]
                if widths != [len(self.classes), len(tasks[-1])]:
                    raise ValueError("it has no output for each of its classes.")
        if self.statistics:
            kept = self.index.keys[self.index.kept & (self.index.labels < len(self.classes))]
            if not torch.isin(kept, self.statistics.keys).all():
                raise ValueError("it lacks the features that it says it keeps.")


def _key(readout: str) -> str:
    """A module's name cannot have the dots of a class path."""
    return readout.replace(".", "/")
