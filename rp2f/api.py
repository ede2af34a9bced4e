"""rp2f in Python. The commands call the same functions below this one.

Lightning takes seconds to import, so only the functions that need it import `rp2f.training`.
"""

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
from torch.utils.data import Dataset

from rp2f.atomic import write_atomically
from rp2f.config.options import DataOptions
from rp2f.config.parser import Layer
from rp2f.config.settings import Settings
from rp2f.console import messages_logged
from rp2f.errors import InputError, counted, first_few, require_range
from rp2f.images.inputs import ImageInput, decode_input, each_image
from rp2f.images.labelled_files import Datasets, LabelledFiles, Photos, list_for_training
from rp2f.index.classes import Edit
from rp2f.index.image_set import ImageSet
from rp2f.index.new_images import by_class, read_update
from rp2f.index.reader import ImageReader
from rp2f.model import merging, updating
from rp2f.model.encoder_report import why_untrained
from rp2f.model.evaluator import Evaluator
from rp2f.model.model import Model
from rp2f.model.onnx_file import to_onnx
from rp2f.model.predictor import Prediction, Predictor, are_guesses
from rp2f.model.update_report import UpdateReport
from rp2f.storage.checkpoint import Checkpoint, read_checkpoint
from rp2f.storage.config_files import read_layer
from rp2f.storage.results import results_of
from rp2f.storage.stored_run import StoredRun

if TYPE_CHECKING:
    from rp2f.training.evaluation import Scores
    from rp2f.training.run import Run

_Path = str | os.PathLike[str]
_TEST_OPTIONS = ("columns", "images", "case_sensitive", "skip_broken", "eval_batch_size")


class Classifier(Model):
    """A model that predicts and learns. No method changes it: those that would return a new one.

    It prints nothing. What it leaves out of labelled photos, it names in a warning.
    """

    last_update: UpdateReport | None = None  # set on the model that `learn` returns

    def __repr__(self) -> str:
        metadata, (height, width) = self.metadata, self.method.image_size
        classes, photos = counted(len(self.classes), "class"), int(self.index.learnt.sum())
        return "\n".join(
            [
                f"rp2f model of {classes}: {first_few([*map(repr, self.classes)])}",
                f"  Learnt:  {counted(photos, 'recorded photo')}",
                f"  Method:  {metadata.method}, with the {metadata.readouts[0]} read-out",
                f"  Encoder: {metadata.encoder}, at {width}x{height}",
            ]
        )

    def predict(
        self,
        images: ImageInput | Iterable[ImageInput],
        *,
        task: int | None = None,
        batch_size: int = 32,
        top_k: int = 1,
        reject: float | None = None,
    ) -> list[Prediction]:
        """Return an answer for each image: a file's path or bytes, a Pillow image or an array."""
        predictor, how = Predictor(self, task, reject), self.metadata.preprocessing
        _warn(predictor.caveats)
        pixels = (decode_input(each, how).pixels for each in each_image(images))
        return predictor.classify(pixels, batch_size, top_k)

    def embed(
        self, images: ImageInput | Iterable[ImageInput], *, batch_size: int = 32
    ) -> np.ndarray:
        """Return a float32 row of features for each image.

        They are those of the fitted read-out or, in a model without one, the encoder's output.
        """
        require_range("batch_size", batch_size, at_least=1)
        if not self.method.shares_encoder:
            raise InputError(f"{self.metadata.method} has no features that all tasks share.")
        plain = None if "fitted" in self.readouts else self.method.extractor
        lookup, how = self.lookup(ImageSet.empty([]), plain), self.metadata.preprocessing
        pixels, rows = (decode_input(each, how).pixels for each in each_image(images)), []
        while batch := [*islice(pixels, batch_size)]:
            rows.append(lookup.features_of(torch.from_numpy(np.stack(batch))))
        if not rows:  # a blank image gives the width
            blank = torch.zeros(1, *self.method.image_size, 3, dtype=torch.uint8)
            rows = [lookup.features_of(blank)[:0]]
        return torch.cat(rows).numpy()

    def test(self, photos: Photos, **data: Any) -> "Scores":
        """Score the model on labelled photos. The keywords are `rp2f test`'s under `--data`."""
        from rp2f.training.evaluation import evaluate

        if unknown := sorted(data.keys() - _TEST_OPTIONS):
            raise InputError(f"Unknown option {unknown[0]}. There are {', '.join(_TEST_OPTIONS)}.")
        device = self.device
        how: Settings = {
            "accelerator": device.type,
            "devices": [device.index] if device.index else 1,
        }
        try:
            with messages_logged():
                scores, images = evaluate(self, photos, data, **how)
        finally:
            self.to(device)  # Lightning leaves a model on the CPU
        _warn(images.reader.warnings())
        return scores

    def learn(self, photos: Photos, *, relabel: bool = False, **options: Any) -> "Classifier":
        """Return a model that knows these photos too. The keywords are `rp2f learn`'s options.

        It takes the command's first steps, `read_update` and `add_images`. Only with options, or
        with photos to train on, does it need a run around them.
        """
        updating.require_changeable(self.metadata, "The model")
        if not options:
            data = DataOptions("folders", tasks=1, **self.metadata.settings["data"])
            known, reader = self.registry, ImageReader(self.metadata.preprocessing)
            files = list_for_training(photos, data, known.names, reader.warn)
            listed = reader.warnings()
            new_classes = by_class(files.train, known, ImageReader()).keys() - {*known.classes}
            needs_no_task = len(new_classes) < 2 or self._only_adds_statistics
            if needs_no_task and (model := self._with_images(files, data, reader, relabel)):
                _warn(reader.warnings())
                return model
            if not isinstance(photos, str | os.PathLike):  # an iterator can be listed only once
                photos = files.train
                _warn(listed)
        stored, tensors = self.stored()
        checkpoint = Checkpoint.in_memory(stored, {name: t.cpu() for name, t in tensors.items()})
        own = {"ckpt_path": checkpoint.path, "relabel": relabel}
        return _fit_photos(photos, [], own | options, StoredRun.alone(checkpoint)).to(self.device)

    def edit(
        self,
        *,
        rename: Mapping[str, str] | None = None,
        remove: str | Iterable[str] = (),
        forget: str | Iterable[str] = (),
    ) -> "Classifier":
        """Return a model with these edits, which apply in that order, as in `rp2f edit`."""
        updating.require_changeable(self.metadata, "The model")
        edits = [Edit(old, new) for old, new in (rename or {}).items() if old != new]
        edits += [Edit(name, None) for name in _names(remove)]
        edits += [Edit(name, name) for name in _names(forget)]
        updating.edit(model := self._copy(), edits)
        return model

    def export(
        self,
        path: _Path,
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
        frozen = self.metadata.settings["method"]["class_path"] == "rp2f.methods.Frozen"
        only_fitted = self.predicts_by_statistics and len(self.readouts) == 1
        return frozen and only_fitted and not self.fitted.has_task_heads

    @messages_logged()
    def _with_images(
        self, files: LabelledFiles, data: DataOptions, reader: ImageReader, relabel: bool
    ) -> "Classifier | None":
        """Return a model with these photos in its statistics, or None if they are to train it."""
        known, least = self.registry, self.metadata.least_images
        new, grown = read_update(files, known, reader, data, partial(are_guesses, self), relabel)
        selection = new.selection(known, grown, len(grown.tasks))
        if least and not selection.shortfall(least):
            return None
        model, reason = self._copy(), why_untrained(self.metadata, selection)
        model.metadata.preprocessing = reader.preprocessing
        updating.add_images(model, grown, new.images)
        scored = new.scorable_images(grown.index, validation=False)
        measure = partial(_change, self._without_report(), model._without_report(), scored)
        model.last_update = replace(
            UpdateReport.of(new, known, grown), why_untrained=reason, measure=measure
        )
        return model

    def _without_report(self) -> "Classifier":
        """Share this model's tensors, but not its report, which holds on to the model before."""
        model = copy(self)
        model.last_update = None
        return model

    def _copy(self) -> "Classifier":
        return deepcopy(self._without_report())


def fit(photos: Photos, *, config: str | None = None, **options: Any) -> Classifier:
    """Learn a folder, a CSV file, a mapping from names to images, or a torch Dataset.

    It does what `rp2f fit --config folders.yaml` does. `config` names one more file, and the other
    keywords are that command's options, such as `data={"tasks": 2}`. Without `run_dir`, nothing
    stays on disk.
    """
    return _fit_photos(photos, ["folders.yaml", *filter(None, [config])], options)


def load(checkpoint: _Path, *, device: str = "cpu", trust: Sequence[str] = ()) -> Classifier:
    """Open a checkpoint, or a run's folder, as a model that predicts and learns.

    `trust` names the modules that it may import, for a backbone or a method of your own.
    """
    return Classifier.open(read_checkpoint(checkpoint), trust).to(device)


def merge(
    models: Sequence[Classifier], *, base: Classifier | None = None, images: _Path | None = None
) -> Classifier:
    """Return one model that knows all that these do. They are left as they are.

    `base` is the model that they grew from, if any. Encoders that were adapted apart need a folder
    of unlabelled `images`.
    """
    named = [(f"model {number}", each._copy()) for number, each in enumerate(models, start=1)]
    with messages_logged():
        merging.merge_models(named, base and base._copy(), images)
    return named[0][1]


def run(*configs: _Path, **options: Any) -> dict[str, Any]:
    """Do what `rp2f fit` does with these files and options, and return what `results.json` holds.

    `data={"train": ..., "test": ...}` takes torch Datasets.
    """
    data, photos = dict(options.get("data", {})), None
    held = {key: data.pop(key) for key in ("train", "test") if isinstance(data.get(key), Dataset)}
    if held:
        if "train" not in held or data.get("test"):
            raise InputError("data.train and data.test must both be Datasets, or both class paths.")
        photos, data["dataset"] = Datasets(held["train"], held.get("test")), "folders"
    layers = [*map(read_layer, configs), Layer(options | {"data": data})]
    return results_of(_run(layers, photos=photos).record)


def _run(layers: Sequence[Layer], parent: StoredRun | None = None, **more: Any) -> "Run":
    """Complete a run. `more` are the fields of its RunConfig that no option sets."""
    from rp2f.training.fitting import complete_run
    from rp2f.training.run_config import configure
    from rp2f.training.signals import in_program

    with in_program(can_resume=more.get("keeps_folder", True)):
        return complete_run(replace(configure(layers, parent=parent), **more))


def _fit_photos(
    photos: Photos, files: Sequence[str], options: Settings, parent: StoredRun | None = None
) -> Classifier:
    on_disk, keeps_folder = isinstance(photos, str | os.PathLike), "run_dir" in options
    with messages_logged(), TemporaryDirectory() as folder, torch.random.fork_rng(devices=[]):
        own: Settings = {"data.root": photos if on_disk else folder, "run_dir": Path(folder, "run")}
        own |= {} if keeps_folder else {"trainer.logger": False}
        layers = [*map(read_layer, files), Layer(own), Layer(options)]
        done = _run(layers, parent, photos=None if on_disk else photos, keeps_folder=keeps_folder)
    _warn(done.data.reader.warnings())
    model = Classifier.__new__(Classifier)  # it takes over the trained model's modules
    vars(model).update(vars(done.model.cpu().eval()))
    model.zero_grad()
    model.last_update = done.update and replace(
        done.update, measure=partial(deepcopy, done.record.change)
    )
    return model


@messages_logged()
def _change(before: Model, after: Model, images: ImageSet) -> dict[str, Any]:
    return Evaluator(after, images, validation=False).change_from(before)


def _names(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else [*given]


def _warn(texts: Sequence[str]) -> None:
    for text in texts:
        warnings.warn(text, stacklevel=3)
