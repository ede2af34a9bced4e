"""The settings that every contender gets, and the measurements that it prints."""

import argparse
import json
import resource
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import Tensor

from rp2f.config.options import DataOptions
from rp2f.data.module import TaskDataModule
from rp2f.index.image_set import ImageSet
from rp2f.networks import ResNet

PROTOCOLS = Path(__file__).parents[2] / "configs" / "protocols"


@dataclass(frozen=True)
class Trial:
    """The first `learnt` of a protocol's `tasks` tasks.

    Below 1, `share` shortens every epoch and the importance's batches alike.
    """

    protocol: str
    tasks: int
    learnt: int
    epochs: int
    share: float
    root: str
    device: str
    seed: int

    @classmethod
    def from_arguments(cls) -> tuple["Trial", list[str]]:
        parser = argparse.ArgumentParser()
        parser.add_argument("trial", type=json.loads)
        args, rest = parser.parse_known_args()
        return cls(**args.trial), rest

    def argument(self) -> str:
        return json.dumps(asdict(self))

    @property
    def settings(self) -> dict[str, Any]:
        return yaml.safe_load((PROTOCOLS / f"{self.protocol}.yaml").read_text())

    def network(self) -> ResNet:
        torch.manual_seed(self.seed)
        return ResNet(**self.settings["backbone"]["init_args"]).to(self.device)

    def data(self, network: ResNet) -> TaskDataModule:
        data = TaskDataModule(DataOptions(self.settings["data"]["dataset"], self.root, self.tasks))
        data.use_preprocessing(network.preprocessing)
        data.read_for_training()
        return data

    def part(self, count: int) -> int:
        return int(self.share * count)

    def now(self) -> float:
        if self.device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def answer(self, acc: float, **seconds: float) -> None:
        """Print the measurements as JSON, which must be the last line of a contender's output."""
        if self.device == "cuda":
            peak = torch.cuda.max_memory_allocated()
        else:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            peak *= 1 if sys.platform == "darwin" else 1024
        print(json.dumps({"acc": acc, "gib": peak / 2**30, **seconds}))


def as_floats(images: ImageSet) -> Tensor:
    return images[torch.arange(len(images))].permute(0, 3, 1, 2) / 255


@torch.no_grad()
def accuracy(extractor: ResNet, heads: torch.nn.ModuleList, data: TaskDataModule) -> float:
    """Return the Task-IL ACC of these heads."""
    device, scores = heads[0].weight.device, []
    for head, images in zip(heads, map(data.scored_set, range(len(heads))), strict=True):
        logits = [head(extractor.eval()(x.to(device))) for x in as_floats(images).split(128)]
        scores.append((torch.cat(logits).argmax(1).cpu() == images.labels).double().mean())
    return 100 * float(torch.stack(scores).mean())
