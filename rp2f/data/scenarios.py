"""The LightningDataModule that a run's options ask for."""

from typing import Any

from torch.utils.data import Dataset

from rp2f.data.domains import LAYOUT, Domains
from rp2f.data.module import TaskData
from rp2f.data.photos import Datasets, Photos
from rp2f.data.stream import Stream
from rp2f.errors import InputError, reported
from rp2f.options.data import DataOptions
from rp2f.options.instantiation import instantiated

_SCENARIOS = {"classes": TaskData, "domains": Domains, "blurry": Stream}


def data_module(options: DataOptions, photos: Photos | None) -> TaskData:
    if options.scenario == "domains" and options.dataset != "folders":
        raise InputError(f"{LAYOUT}, with --data.dataset folders.")
    if photos is None and options.train:
        photos = Datasets(_built(options, "train"), options.test and _built(options, "test"))
    return _SCENARIOS[options.scenario](options, photos)


def _built(options: DataOptions, split: str) -> Dataset[Any]:
    with reported(f"data.{split} cannot be built"):
        return instantiated(vars(options), **{split: Dataset})[split]
