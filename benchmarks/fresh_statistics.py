"""Score finished runs again, with BatchNorm statistics recomputed on the last task's images.

    python benchmarks/fresh_statistics.py CHECKPOINT...

Running averages trail the weights by some steps, and this shows what that costs. It is for methods
with one extractor and no memory.
"""

import sys
from pathlib import Path

import torch

from rp2f.data.module import Place
from rp2f.methods.parts.statistics import recompute_statistics
from rp2f.results.record import SETTINGS
from rp2f.results.scores import acc
from rp2f.training.checkpoint import read_checkpoint
from rp2f.training.experiment import reassemble
from rp2f.training.scoring import score


def main() -> None:
    place = Place(torch.device("cpu"))
    for path in sys.argv[1:]:
        method, data = reassemble(read_checkpoint(Path(path)), {})
        data.read_for_training()
        data.generator.manual_seed(0)
        tasks = len(data.tasks)
        last = data.teach(range(tasks - 1, tasks), place)
        recompute_statistics(method.extractor, last.sample(1000)[0])
        rows = score(method, data, tasks, place).rows
        print(path, *(f"{name} ACC {acc([rows[key]]):.2f}" for key, name in SETTINGS.items()))


if __name__ == "__main__":
    main()
