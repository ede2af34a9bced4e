"""The fitted read-out: heads that are solved on wide features, and follow the encoder's drift."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from rp2f.config.options import ReadoutOptions
from rp2f.data.batches import Lesson
from rp2f.data.features import FeatureLookup, LessonFeatures, extract
from rp2f.index.image_set import ImageSet
from rp2f.maths.calibration import calibrated_logistic
from rp2f.maths.regression import Pairs, drift_map, drift_pull
from rp2f.networks.backbone import Backbone
from rp2f.networks.network import Network
from rp2f.networks.normalisation import running_statistics
from rp2f.networks.statistics import measured_statistics, moved_statistics
from rp2f.networks.store import TensorStore
from rp2f.readouts.base import Logits, Readout, ReadoutData
from rp2f.readouts.class_statistics import ClassStatistics, StatisticsPart, update_statistics
from rp2f.readouts.gaussian_head import GaussianHead
from rp2f.readouts.running_drift import RunningDrift

_COPIES = 3  # a window has few images, so augmented copies of them help to fit its drift map


class FittedReadout(Readout):
    """A linear head for each task, and a Gaussian head for the choice among all classes."""

    def __init__(self, options: ReadoutOptions) -> None:
        super().__init__(options)
        self.pooling = options.pooling
        self.statistics = TensorStore()  # BatchNorm statistics; if empty, the encoder's own apply
        self.heads = TensorStore()  # a weight and a bias for each class
        self.gaussians = GaussianHead()
        self.drift = RunningDrift()  # empty, except in a stream

    @property
    def has_task_heads(self) -> bool:
        return bool(self.heads.read()) or not self.by_class

    @property
    def by_class(self) -> bool:
        return self.gaussians.statistics is not None

    def end_task(self, network: Network, lesson: Lesson, data: ReadoutData) -> None:
        encoder, old_state, options = network.extractor, self._state(), self.options
        if not lesson.earlier:  # start afresh, as each lesson of joint training does
            self.heads.write({})
            self.gaussians = GaussianHead()
        if self._changed(running_statistics(encoder)):
            self._update_batch_norm(encoder, old_state, lesson)
        drifted = lesson.earlier and self._changed(encoder.state_dict())
        adds_heads = self.has_task_heads and (options.task_heads or not options.gaussian_head)
        lookup = self._lookup(network, lesson, data.images)
        old_lookup = self._lookup(network, lesson, data.images, old_state)
        undrifted_state = self.drift.encoder.read() if lesson.streams else {}
        if drifted or adds_heads or undrifted_state:
            sample = LessonFeatures.of(encoder, lesson, self.pooling)
            features, keys = sample.extracted(self.statistics.read()), data.keys[sample.rows.cpu()]
            lookup = lookup.including(keys, features.float().cpu())
        if drifted:
            old_features = sample.extracted(old_state)
            old_lookup = old_lookup.including(keys, old_features.float().cpu())
        if len(data.reviewed) and (known := self.gaussians.statistics):
            reviewed = data.index.take(torch.isin(data.index.keys, data.reviewed))
            self.gaussians.statistics = known.without_images(reviewed, old_lookup, data.just_added)
        if drifted:
            self._follow_drift(network, sample, old_state, old_features, features)
        elif undrifted_state and (known := self.gaussians.statistics):
            pairs = Pairs.of(sample.extracted(undrifted_state), features)
            self.gaussians.statistics = self.drift.refined(known, pairs, options.drift_errors)
        if not lesson.streams or lesson.number == lesson.task_count:
            self.drift.end()
        for task in lesson.tasks if adds_heads else ():
            self._add_head(network, task, features, sample.labels, lesson)
        super().end_task(network, lesson, data)
        if options.gaussian_head:
            self._add_classes(data, lookup, lesson.device)

    def features(
        self, network: Network, images: Tensor, state: Mapping[str, Tensor] | None = None
    ) -> Tensor:
        return network.extractor.forward_with(state or self._state(), images, self.pooling)

    def forward(self, network: Network, images: Tensor, task: int | None = None) -> Logits:
        columns, heads = slice(None) if task is None else network.columns(task), self.heads.read()
        if not (heads or self.by_class):  # the first task is not over yet
            return Logits(logits := network(images), logits[:, columns])
        features = self.features(network, images)
        class_il = self.gaussians(features) if self.by_class else F.linear(features, **heads)
        if task is None:
            return Logits(class_il, class_il)
        if task_state := self.state_for(task):
            features = self.features(network, images, task_state)
        return Logits(class_il, self.task_logits(network, features, task))

    def task_logits(self, network: Network, features: Tensor, task: int) -> Tensor:
        heads, rows = self.heads.read(), network.columns(task)
        return F.linear(features, heads["weight"][rows], heads["bias"][rows])

    def _add_classes(self, data: ReadoutData, lookup: FeatureLookup, device: torch.device) -> None:
        """Add the lesson's images to the class statistics, and solve the Gaussian head again."""
        index, known = data.index, self.gaussians.statistics
        if not known:
            width = next(lookup(data.keys[:1]))[1].shape[1]
            known = ClassStatistics.empty(width, self.options.class_axes)
        labels = torch.arange(len(known.moments.counts))
        lacking = torch.cat([data.keys, data.reviewed])
        summed = (index.labels < len(labels)) & ~torch.isin(index.keys, lacking)
        part = StatisticsPart(known, index.take(summed), labels)
        statistics = update_statistics(index, int(index.labels.max()) + 1, [part], lookup)
        self.gaussians.fit(statistics, index, device, data.in_series)

    def _lookup(
        self,
        network: Network,
        lesson: Lesson,
        images: ImageSet,
        state: Mapping[str, Tensor] | None = None,
    ) -> FeatureLookup:
        def encode(pixels: Tensor) -> Tensor:
            return self.features(network, lesson.normalise(pixels.to(lesson.device)), state)

        return FeatureLookup(images, network.extractor, encode, lesson.batch_size)

    def _state(self) -> dict[str, Tensor]:
        """Return the tensors that turn the encoder into the one that the heads were fitted on."""
        return self.before.read() | self.statistics.read()

    def _changed(self, now: Mapping[str, Tensor]) -> bool:
        before = self.before.read()
        return any(name not in before or not before[name].equal(now[name]) for name in now)

    def _update_batch_norm(
        self, encoder: Backbone, old_state: Mapping[str, Tensor], lesson: Lesson
    ) -> None:
        """Measure the task's BatchNorm statistics, and average them with the earlier tasks'."""
        probe = lesson.sample(self.options.probe_images)[0]
        new = measured_statistics(encoder, probe)
        if self.options.move_statistics and lesson.earlier:
            moved = moved_statistics(encoder, old_state, probe)
            new = {name: moved[name].lerp(new[name], 1 / (lesson.earlier + 1)) for name in new}
        self.statistics.write(new)

    def _follow_drift(
        self,
        network: Network,
        sample: LessonFeatures,
        old_state: Mapping[str, Tensor],
        old: Tensor,
        new: Tensor,
    ) -> None:
        """Correct the old heads and the class statistics for the change of the encoder."""
        lesson, classes = sample.lesson, len(sample.lesson.counts)

        # 1. Fold into each head the map back to the features that it was fitted on.
        if self.options.realign_heads and (heads := self.heads.read()):
            shared = drift_map(new, old, classes)
            for task in range(lesson.tasks.start):
                weight, state = heads["weight"][network.columns(task)], self.state_for(task)
                back = drift_map(new, sample.extracted(state), classes) if state else shared
                weight.copy_(weight.to(back) @ back)
        self.task_statistics.write({})

        # 2. Pass the class statistics through the map from the old features to the new.
        if not ((known := self.gaussians.statistics) and known.moments.counts.any()):
            return
        if lesson.streams and lesson.augmentation:
            copies = [batch.images for _ in range(_COPIES) for batch in lesson.augmented(64)]
            encode = partial(network.extractor.forward_with, pooling=self.pooling)
            old, new = (
                torch.cat([features, extract(network.extractor, partial(encode, state), copies)])
                for features, state in ((old, old_state), (new, self.statistics.read()))
            )
        pairs, pull = Pairs.of(old, new), drift_pull(classes, self.options.drift_errors)
        if self.options.drift_errors:
            new_from_old, errors = pairs.map_and_errors(old, new, pull)
            self.gaussians.statistics = known.mapped(new_from_old).with_errors(errors)
        else:
            new_from_old = pairs.ridge_towards_identity(pull)
            self.gaussians.statistics = known.mapped(new_from_old)
        if lesson.streams:
            self.drift.begin(old_state, known, pairs, new_from_old, classes)

    @torch.no_grad()
    def _add_head(
        self, network: Network, task: int, features: Tensor, labels: Tensor, lesson: Lesson
    ) -> None:
        classes = network.task_sizes[task]
        if self.options.solve_head or not network.trains_heads:
            labels = labels - sum(network.task_sizes[lesson.tasks.start : task])
            own = (labels >= 0) & (labels < classes)
            weight, bias = calibrated_logistic(features[own], labels[own], classes, self.options.l2)
        else:
            trained, temperature = network.heads[task], network.head_temperature
            weight, bias = trained.weight / temperature, trained.bias / temperature
            weight = F.pad(weight, (0, features.shape[1] - weight.shape[1]))
        self.heads.append({"weight": weight.float(), "bias": bias.float()})


class OracleReadout(FittedReadout):
    """The fitted read-out, with its class statistics measured again on all training images so far.

    It breaks the rule that old images are gone, on purpose. Its task heads are the fitted ones.
    """

    @property
    def by_class(self) -> bool:
        return bool(self.gaussians.read())

    def end_task(self, network: Network, lesson: Lesson, data: ReadoutData) -> None:
        super().end_task(network, lesson, replace(data, in_series=False))
        self.gaussians.write(self.gaussians.read())  # so that a checkpoint holds the axes too
        self.gaussians.statistics = None  # so the next task finds every image still to be added
