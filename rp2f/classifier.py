"""The model as a Python program holds it."""

import io
import os
import warnings
from collections.abc import Iterable, Sequence
from contextlib import redirect_stderr, redirect_stdout
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import torch

from rp2f.data.corrections import require_classes_kept
from rp2f.data.given import Given, each_image, picture_of
from rp2f.data.intake import by_class, take_in
from rp2f.data.photos import Photos, listed
from rp2f.data.progress import without_bars
from rp2f.data.reader import Reader
from rp2f.data.tasks import Division
from rp2f.formats.checkpoint import read_checkpoint
from rp2f.model.model import Model
from rp2f.model.predictor import Prediction, Predictor, are_guesses
from rp2f.model.updating import absorb, require_changeable
from rp2f.options.data import DataOptions
from rp2f.options.settings import Settings, as_flags, each_setting

if TYPE_CHECKING:
    from rp2f.commands.fit import Fit


class Classifier(Model):
    """It prints nothing. What it leaves out of labelled photos, it names in a warning."""

    def predict(
        self,
        images: Given | Iterable[Given],
        *,
        task: int | None = None,
        batch_size: int = 32,
        top_k: int = 1,
        reject: float | None = None,
    ) -> list[Prediction]:
        """An answer for each image: a file's path or bytes, a Pillow image or an array."""
        predictor, how = Predictor(self, task, reject), self.description.preprocessing
        _warn(predictor.caveats)
        pixels = (picture_of(each, how).pixels for each in each_image(images))
        return predictor.classify(pixels, batch_size, top_k)

    def learn(self, photos: Photos, *, relabel: bool = False, **options: Any) -> "Classifier":
        """A new model that knows these photos too. The keywords are `rp2f learn`'s options."""
        require_changeable(self, "The model")
        if options:
            return self._trained(photos, options | {"relabel": relabel})
        about, known = self.description, self.catalogue
        data, reader = DataOptions("folders", **about.settings["data"]), Reader(about.preprocessing)
        listing = listed(photos, data, known.names, reader)
        frozen = about.settings["method"]["class_path"] == "rp2f.methods.Frozen"
        trains = not (frozen and self.by_statistics)
        if trains and len(by_class(listing.train, known, Reader()).keys() - {*known.classes}) > 1:
            if not isinstance(photos, str | os.PathLike):  # an iterator can be listed only once
                photos = listing.train
                _warn(reader.warnings())
            return self._trained(photos, {"relabel": relabel})
        with without_bars():
            intake = take_in(listing, known, reader, data, are_guesses=partial(are_guesses, self))
            grown = intake.added_to(known, Division(1, None).of(intake.new_classes(known), known))
            if not relabel:
                require_classes_kept(known, grown)
            model = deepcopy(self)
            model.description.preprocessing = reader.preprocessing
            absorb(model, grown, intake.images)
        _warn(reader.warnings())
        return model

    def _trained(self, photos: Photos, options: Settings) -> "Classifier":
        from rp2f.commands.learn import Learn  # and Lightning, which takes seconds

        with TemporaryDirectory() as folder:
            self.save(file := Path(folder, "parent.ckpt"))
            trusted = (f"--trust={module}" for module in _modules(self.description.settings))
            args = [f"--ckpt_path={file}", *trusted]
            return _run(Learn, args, photos, options).to(self.device)


def fitted(photos: Photos, config: str | None, options: Settings) -> Classifier:
    from rp2f.commands.fit import Fit

    files = ["--config=folders.yaml", *([f"--config={config}"] if config else [])]
    return _run(Fit, files, photos, options)


def _run(command: "type[Fit]", args: list[str], photos: Photos, options: Settings) -> Classifier:
    from rp2f.training.fitting import fit

    on_disk, silence = isinstance(photos, str | os.PathLike), io.StringIO()
    with TemporaryDirectory() as folder, redirect_stdout(silence), redirect_stderr(silence):
        own: Settings = {"data.root": photos if on_disk else folder, "run_dir": Path(folder, "run")}
        own |= {} if "run_dir" in options else {"trainer.logger": False}
        specification = command("fit", "", [*args, *as_flags(own | options)]).specification()
        with torch.random.fork_rng(devices=[]):
            outcome = fit(replace(specification, photos=None if on_disk else photos))
        checkpoint = read_checkpoint(outcome.folder.checkpoint)
    _warn(outcome.warnings)
    return Classifier.open(checkpoint, _modules(specification.settings))


def _modules(settings: Settings) -> list[str]:
    """Of the classes that have been built from these settings already, and so need no trust."""
    named = [settings.get(key) for key in ("backbone", "method", "optimizer", "lr_scheduler")]
    own = each_setting(
        {str(n): each for n, each in enumerate([*named, *settings["data"]["transforms"]])}, None
    )
    paths = [each.value for each in own if each.path[-1] == "class_path"]
    paths += [name for name in settings["readouts"] or [] if "." in name]
    return [path.rpartition(".")[0] for path in paths]


def _warn(texts: Sequence[str]) -> None:
    for text in texts:
        warnings.warn(text, stacklevel=3)
