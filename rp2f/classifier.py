"""The model as a Python program holds it."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from rp2f.atomic import write_atomically
from rp2f.console import messages_logged
from rp2f.data.catalogue import Edit
from rp2f.data.corrections import require_classes_kept
from rp2f.data.given import Given, each_image, picture_of
from rp2f.data.images import ImageSet
from rp2f.data.intake import by_class, take_in
from rp2f.data.photos import Photos, listed
from rp2f.data.reader import Reader
from rp2f.data.tasks import Division
from rp2f.errors import InputError, counted, require_range, some
from rp2f.formats.checkpoint import read_checkpoint
from rp2f.model import merging, updating
from rp2f.model.exam import Exam, change
from rp2f.model.fusing import read_sample
from rp2f.model.model import Model
from rp2f.model.onnx_file import to_onnx
from rp2f.model.predictor import Prediction, Predictor, are_guesses
from rp2f.model.update_report import UpdateReport
from rp2f.options.data import DataOptions
from rp2f.options.settings import Settings, as_flags, each_setting

if TYPE_CHECKING:
    from rp2f.commands.fit import Fit
    from rp2f.training.evaluation import Scores


class Classifier(Model):
    """A model that predicts and learns. No method changes it: those that would return a new one.

    It prints nothing. What it leaves out of labelled photos, it names in a warning.
    """

    last_update: UpdateReport | None = None  # set on the model that `learn` returns

    def __repr__(self) -> str:
        about, (height, width) = self.description, self.method.image_size
        classes, photos = counted(len(self.classes), "class"), int(self.ledger.learnt.sum())
        return "\n".join(
            [
                f"rp2f model of {classes}: {some([*map(repr, self.classes)])}",
                f"  Learnt:  {counted(photos, 'recorded photo')}",
                f"  Method:  {about.method}, with the {about.readouts[0]} read-out",
                f"  Encoder: {about.encoder}, at {width}x{height}",
            ]
        )

    def predict(
        self,
        images: Given | Iterable[Given],
        *,
        task: int | None = None,
        batch_size: int = 32,
        top_k: int = 1,
        reject: float | None = None,
    ) -> list[Prediction]:
        """Return an answer for each image: a file's path or bytes, a Pillow image or an array."""
        predictor, how = Predictor(self, task, reject), self.description.preprocessing
        _warn(predictor.caveats)
        pixels = (picture_of(each, how).pixels for each in each_image(images))
        return predictor.classify(pixels, batch_size, top_k)

    def embed(self, images: Given | Iterable[Given], *, batch_size: int = 32) -> np.ndarray:
        """Return a float32 row of features for each image.

        They are those of the fitted read-out or, in a model without one, the encoder's output.
        """
        require_range("batch_size", batch_size, at_least=1)
        if not self.method.shares_encoder:
            raise InputError(f"{self.description.method} has no features that all tasks share.")
        plain = None if "fitted" in self.readouts else self.method.extractor
        supply, how = self.supply(ImageSet.empty([]), plain), self.description.preprocessing
        pixels, rows = (picture_of(each, how).pixels for each in each_image(images)), []
        while batch := [*islice(pixels, batch_size)]:
            rows.append(supply.features_of(torch.from_numpy(np.stack(batch))))
        if not rows:  # a blank image gives the width
            blank = torch.zeros(1, *self.method.image_size, 3, dtype=torch.uint8)
            rows = [supply.features_of(blank)[:0]]
        return torch.cat(rows).numpy()

    def test(self, photos: Photos, **data: Any) -> "Scores":
        """Score the model on labelled photos. The keywords are `rp2f test`'s under `--data`."""
        from rp2f.training.evaluation import Evaluation, images_to_test  # Lightning takes seconds

        if unknown := sorted(data.keys() - _TEST_OPTIONS):
            raise InputError(f"Unknown option {unknown[0]}. There are {', '.join(_TEST_OPTIONS)}.")
        device = self.device
        with messages_logged():
            evaluation = Evaluation(
                self, device.type, 1 if device.index is None else [device.index]
            )
            images = images_to_test(self, photos, data)
            try:
                scores = evaluation.run(images)
            finally:
                self.to(device)  # Lightning leaves a model on the CPU
        _warn(images.reader.warnings())
        return scores

    def learn(self, photos: Photos, *, relabel: bool = False, **options: Any) -> "Classifier":
        """Return a model that knows these photos too. The keywords are `rp2f learn`'s options."""
        updating.require_changeable(self, "The model")
        if options:
            return self._trained(photos, options | {"relabel": relabel})
        about, known = self.description, self.catalogue
        data, reader = DataOptions("folders", **about.settings["data"]), Reader(about.preprocessing)
        listing = listed(photos, data, known.names, reader)
        new_classes = by_class(listing.train, known, Reader()).keys() - {*known.classes}
        if len(new_classes) > 1 and not self._only_adds_statistics:
            if not isinstance(photos, str | os.PathLike):  # an iterator can be listed only once
                photos = listing.train
                _warn(reader.warnings())
            return self._trained(photos, {"relabel": relabel})
        with messages_logged():
            intake = take_in(listing, known, reader, data, are_guesses=partial(are_guesses, self))
            grown = intake.added_to(known, Division(1, None).of(intake.new_classes(known), known))
            if not relabel:
                require_classes_kept(known, grown)
            model = self._copy()
            model.description.preprocessing = reader.preprocessing
            updating.absorb(model, grown, intake.images)
        _warn(reader.warnings())
        scored = intake.scorable_images(grown.ledger, validation=False)
        measure = partial(_change, self._without_report(), model._without_report(), scored)
        model.last_update = replace(UpdateReport.of(intake, known, grown), measure=measure)
        return model

    def edit(
        self,
        *,
        rename: Mapping[str, str] | None = None,
        remove: str | Iterable[str] = (),
        forget: str | Iterable[str] = (),
    ) -> "Classifier":
        """Return a model with these edits, which apply in that order, as in `rp2f edit`."""
        updating.require_changeable(self, "The model")
        edits = [Edit(old, new) for old, new in (rename or {}).items() if old != new]
        edits += [Edit(name, None) for name in _names(remove)]
        edits += [Edit(name, name) for name in _names(forget)]
        updating.edit(model := self._copy(), edits)
        return model

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        task: int | None = None,
        reject: float | None = None,
        batch_size: int | None = None,
    ) -> None:
        """Write the model as one ONNX file, as `rp2f export` does. It replaces an earlier one."""
        if (file := Path(path).expanduser()).suffix.lower() != ".onnx" or file.is_dir():
            raise InputError(f"{file} must be a file whose name ends in .onnx.")
        predictor = Predictor(self._copy().cpu(), task, reject)
        write_atomically(file, to_onnx(predictor, batch_size))
        _warn(predictor.caveats)

    @property
    def _only_adds_statistics(self) -> bool:
        """Whether several new classes need neither training nor a head of their own."""
        frozen = self.description.settings["method"]["class_path"] == "rp2f.methods.Frozen"
        only_fitted = self.by_statistics and len(self.readouts) == 1
        return frozen and only_fitted and not self.fitted.has_task_heads

    def _without_report(self) -> "Classifier":
        """Share this model's tensors, but not its report, which holds on to the model before."""
        model = copy(self)
        model.last_update = None
        return model

    def _copy(self) -> "Classifier":
        return deepcopy(self._without_report())

    def _trained(self, photos: Photos, options: Settings) -> "Classifier":
        from rp2f.commands.learn import Learn  # and Lightning, which takes seconds

        with TemporaryDirectory() as folder:
            self.save(file := Path(folder, "parent.ckpt"))
            trusted = (f"--trust={module}" for module in _modules(self.description.settings))
            args = [f"--ckpt_path={file}", *trusted]
            return _run(Learn, args, photos, options).to(self.device)


_TEST_OPTIONS = ("columns", "images", "case_sensitive", "skip_broken", "eval_batch_size")


def merged(
    models: Sequence[Classifier], base: Classifier | None, images: str | os.PathLike[str] | None
) -> Classifier:
    """Join copies of the models, as `rp2f merge` does."""
    named = [(f"model {number}", each._copy()) for number, each in enumerate(models, start=1)]
    merging.require_several(named)
    with messages_logged():
        sample = None if images is None else read_sample(images, models[0])
        merging.merge(named, base and base._copy(), sample)
    return named[0][1]


def fitted(photos: Photos, config: str | None, options: Settings) -> Classifier:
    from rp2f.commands.fit import Fit

    files = ["--config=folders.yaml", *([f"--config={config}"] if config else [])]
    return _run(Fit, files, photos, options)


def _run(command: "type[Fit]", args: list[str], photos: Photos, options: Settings) -> Classifier:
    from rp2f.training.fitting import fit
    from rp2f.training.in_program import in_program

    on_disk, keeps_folder = isinstance(photos, str | os.PathLike), "run_dir" in options
    with in_program(can_resume=keeps_folder), messages_logged(), TemporaryDirectory() as folder:
        own: Settings = {"data.root": photos if on_disk else folder, "run_dir": Path(folder, "run")}
        own |= {} if keeps_folder else {"trainer.logger": False}
        specification = command("fit", "", [*args, *as_flags(own | options)]).specification()
        with torch.random.fork_rng(devices=[]):
            outcome = fit(replace(specification, photos=None if on_disk else photos))
        checkpoint = read_checkpoint(outcome.folder.checkpoint)
        model = Classifier.open(checkpoint, _modules(specification.settings))
    _warn(outcome.warnings)
    model.last_update = outcome.update
    return model


def _change(before: Model, after: Model, images: ImageSet) -> dict[str, Any]:
    """Compare the accuracy of two models that have the same encoder."""
    with messages_logged():
        exam = Exam(after, images, validation=False)
        own = exam if before.by_statistics else Exam(before, images, validation=False)
        return change(own, before, exam)


def _modules(settings: Settings) -> list[str]:
    """Return the modules that these settings have already imported, and that need no trust."""
    named = [settings.get(key) for key in ("backbone", "method", "optimizer", "lr_scheduler")]
    own = each_setting(
        {str(n): each for n, each in enumerate([*named, *settings["data"]["transforms"]])}, None
    )
    paths = [each.value for each in own if each.path[-1] == "class_path"]
    paths += [name for name in settings["readouts"] or [] if "." in name]
    return [path.rpartition(".")[0] for path in paths]


def _names(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else [*given]


def _warn(texts: Sequence[str]) -> None:
    for text in texts:
        warnings.warn(text, stacklevel=3)
