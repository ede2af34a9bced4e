"""A model: an encoder, its read-outs, class names, preprocessing and the method's memory."""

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
from rp2f.storage.schema import (
    INDEX_PREFIX,
    STATISTICS_PREFIX,
    ModelMetadata,
    index_in,
    index_tensors,
    under,
)

_CANNOT_BUILD = "This rp2f cannot build the model in {}"
_IMPOSSIBLE = -1e30  # the logit of a class for which the method has no output


class Model(nn.Module):
    """Classifies images among all classes, or among those of one task."""

    def __init__(self, metadata: ModelMetadata, method: Network) -> None:
        super().__init__()
        self.metadata = metadata
        self.method = method
        readouts = build_readouts(metadata, method)
        self.readouts = nn.ModuleDict({_module_name(name): readouts[name] for name in readouts})
        self.index = ImageIndex.empty()
        self.memory: dict[str, Tensor] = {}  # the method's tensors, if only a Network was built

    @classmethod
    def open(
        cls, checkpoint: Checkpoint, trust: str | Sequence[str] = (), *, to_learn: bool = False
    ) -> Self:
        """Build a model from a checkpoint, which may import the modules that `trust` names."""
        modules, path = [trust] if isinstance(trust, str) else trust, checkpoint.path
        with as_input_error(_CANNOT_BUILD.format(path)), trusting(modules, path):
            model = cls(checkpoint.model, build_network(checkpoint.model, to_learn=to_learn))
        return model.load(checkpoint)

    def load(self, checkpoint: Checkpoint) -> Self:
        """Restore a newly built model from a checkpoint, and check that it can predict."""
        with as_input_error(_CANNOT_BUILD.format(checkpoint.path)):
            self.restore(checkpoint)
            self._check_outputs()
        return self.eval()

    def restore(self, checkpoint: Checkpoint) -> None:
        """Grow a newly built model to the saved tasks, and give it the saved tensors."""
        saved, tensors, method = checkpoint.model, checkpoint.tensors, self.method
        assert saved.preprocessing.size is not None
        unfit = InputError(f"The weights in {checkpoint.path} do not fit its own settings.")
        classes, numbers = sum(map(len, saved.lessons)), sum(map(Tensor.numel, tensors.values()))
        if classes * method.extractor.features > numbers:  # check before allocating the heads
            raise unfit
        with torch.random.fork_rng(devices=[]):
            method.check(classes, saved.preprocessing.size)
            method.grow(map(len, saved.lessons), saved.preprocessing.size)
        self.index, statistics = index_in(tensors), under(STATISTICS_PREFIX, tensors)
        tensors = {
            n: t for n, t in tensors.items() if not n.startswith((INDEX_PREFIX, STATISTICS_PREFIX))
        }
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
        """Set `requires_grad` on the named weights, as loading the pretrained weights did."""
        for name, weight in self.method.named_parameters():
            weight.requires_grad_(bool(trainable.get(name, weight.requires_grad)))

    def stored(self) -> tuple[ModelMetadata, dict[str, Tensor]]:
        """Return the metadata and the tensors that a checkpoint holds."""
        copies = copies_in(self.method) if type(self.method) is not Network else {}
        tensors = self.state_dict() | self.memory | index_tensors(self.index)
        if statistics := self.statistics:
            tensors |= {STATISTICS_PREFIX + name: t for name, t in statistics.written().items()}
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
        """Whether the model's answers come from its class statistics."""
        return self.metadata.readouts[0] == "fitted" and self.statistics is not None

    @property
    def in_series(self) -> bool:
        """Whether the images may have near duplicates, as a user's do and a data set's do not."""
        return not self.metadata.sources

    @property
    def leaves_series_out(self) -> bool:
        """Whether scoring leaves series out. It does not beside a second read-out, which cannot."""
        return self.in_series and self.predicts_by_statistics and len(self.readouts) == 1

    def forget_features(self, keys: Tensor) -> None:
        """Drop the kept features of these images, which still count in the class statistics."""
        kept = self.index.kept & ~torch.isin(self.index.keys, keys)
        self.index = replace(self.index, kept=kept)
        if statistics := self.statistics:
            self.fitted.gaussians.statistics = statistics.without_features(keys)

    def holdout_kind(self, scored: Tensor) -> str | None:
        """Return how the images with these keys are held out, for `held_out` in `results.json`."""
        if not torch.isin(scored, self.index.held_out).any():
            return None
        return "series" if self.leaves_series_out else "photos"

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def has_encoder_of(self, other: "Model", but: Collection[str] = ()) -> bool:
        """Whether both encoders have the same tensors to the bit, except those named in `but`."""
        a, b = (m.method.extractor.state_dict() | m.fitted.statistics.read() for m in (self, other))
        return a.keys() == b.keys() and all(a[key].equal(b[key]) for key in a if key not in but)

    def require_statistics(self, purpose: str) -> None:
        if not self.predicts_by_statistics:
            raise InputError(
                f"{purpose} needs each class's statistics, and this {self.metadata.method} "
                "model predicts without them. Fit it with --readouts '[fitted]'."
            )

    @property
    def tasks(self) -> list[list[str]]:
        """The class names of each finished task or, before any is finished, of those begun."""
        return [list(task) for task in self.metadata.tasks[: self.metadata.learnt or None]]

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of the outputs."""
        return [*chain(*self.tasks)]

    def choices(self, task: int | None) -> list[tuple[str, int]]:
        """Return each output's class and task, for all tasks or for one counted from 1."""
        if task is not None:
            require_range("task", task, at_least=1, at_most=len(self.tasks))
            if not self.tasks[task - 1]:
                raise InputError(f"Task {task} has no class left.")
        numbered = enumerate(self.tasks, start=1)
        return [(name, t) for t, names in numbered for name in names if task in (None, t)]

    def logits(self, inputs: Tensor, task: int | None = None, readout: str = "") -> Logits:
        """Return a read-out's logits, by default the first's. Here `task` counts from 0."""
        chosen = self.readouts[_module_name(readout or self.metadata.readouts[0])]
        if chosen.has_task_heads and self.metadata.lessons == self.metadata.tasks:
            class_il, task_il = chosen(self.method, inputs, task)
            return Logits(class_il[:, : len(self.classes)], task_il)
        logits = chosen(self.method, inputs).class_il
        return self._with_task(logits if chosen.by_class else self._by_class(logits), task)

    def fitted_logits(
        self, features: Tensor, task: int | None, scored: ScoredImages | None = None
    ) -> Logits:
        """Return `logits` from features. Held-out `scored` images are left out of the sums."""
        head = self.fitted.gaussians
        if scored:
            class_il = head.leaving_out(self.index, features, scored, self.leaves_series_out)
        else:
            class_il = head(features)
        as_trained = self.metadata.lessons == self.metadata.tasks
        if task is not None and as_trained and self.fitted.has_task_heads:
            return Logits(class_il, self.fitted.task_logits(self.method, features, task))
        return self._with_task(class_il, task)

    def class_logits_for_scoring(self, features: Tensor, images: ScoredImages) -> Tensor:
        return self.fitted_logits(features, None, images).class_il

    def scored_logits(
        self, inputs: Tensor, images: ScoredImages, task: int, readout: str
    ) -> Logits:
        """Return `logits` for scoring, as if held-out images had not been learnt."""
        learnt = torch.isin(images.keys, self.index.keys[self.index.learnt]).any()
        in_series = self.leaves_series_out and (images.holdout_labels >= 0).any()
        if readout == "fitted" and self.statistics and (learnt or in_series):
            return self.fitted_logits(self.fitted.features(self.method, inputs), task, images)
        return self.logits(inputs, task, readout)

    def normalised(self, images: Tensor) -> Tensor:
        """Normalise RGB images [N, 3, H, W] whose values run from 0 to 1."""
        how = self.metadata.preprocessing
        mean, std = (images.new_tensor(each).view(-1, 1, 1) for each in (how.mean, how.std))
        return (images - mean) / std

    def lookup(
        self, images: ImageSet, encode: Callable[[Tensor], Tensor] | None = None
    ) -> FeatureLookup:
        """Return a lookup of the fitted read-out's features, or of `encode`'s outputs."""
        normalise = Normalisation(self.metadata.preprocessing, self.device)
        encode = encode or partial(self.fitted.features, self.method)
        return FeatureLookup(images, self, lambda pixels: encode(normalise(pixels.to(self.device))))

    def forward(self, images: Tensor, task: int | None = None) -> Tensor:
        """Return probabilities for RGB images [N, 3, H, W] from 0 to 1. `task` counts from 1."""
        logits = self.logits(self.normalised(images), None if task is None else task - 1)
        return (logits.class_il if task is None else logits.task_il).softmax(dim=1)

    def _with_task(self, class_il: Tensor, task: int | None) -> Logits:
        """Take a task's logits from among those of all classes."""
        if task is None:
            return Logits(class_il, class_il)
        first = self.metadata.first_label(task)
        return Logits(class_il, class_il[:, first : first + len(self.metadata.tasks[task])])

    def _by_class(self, logits: Tensor) -> Tensor:
        """Turn the method's logits into the classes'. After edits, a class has several or none."""
        outputs = [*chain(*self.metadata.lessons)][: logits.shape[1]]
        columns: dict[str | None, list[int]] = {name: [] for name in self.classes}
        for column, name in enumerate(outputs):
            columns.get(name, []).append(column)
        most = max(1, *map(len, columns.values()))
        index = [each + [len(outputs)] * (most - len(each)) for each in columns.values()]
        padded = F.pad(logits, (0, 1), value=_IMPOSSIBLE)
        chosen = padded.index_select(1, torch.tensor(index, device=logits.device).flatten())
        return chosen.view(-1, len(index), most).logsumexp(dim=2)

    @torch.no_grad()
    def _check_outputs(self) -> None:
        """Run a blank image. A read-out loads tensors of any shape, so only that tests them."""
        image, tasks = torch.zeros(1, 3, *self.method.image_size), self.tasks
        with eval_mode(self):
            for name in self.metadata.readouts:
                widths = [each.shape[1] for each in self.logits(image, len(tasks) - 1, name)]
                if widths != [len(self.classes), len(tasks[-1])]:
                    raise ValueError("it does not have one output for each class.")
        if self.statistics:
            kept = self.index.keys[self.index.kept & (self.index.labels < len(self.classes))]
            if not torch.isin(kept, self.statistics.keys).all():
                raise ValueError("it lacks the features that it says it keeps.")


def _module_name(readout: str) -> str:
    """Replace the dots of a class path, which a module's name cannot have."""
    return readout.replace(".", "/")
