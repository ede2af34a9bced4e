"""`rp2f fit` with clocks on it. Arguments after the trial go to the command."""

import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

from benchmarks.speed.trial import Trial
from rp2f import cli
from rp2f.methods.base import Training
from rp2f.readouts.fitted import FittedReadout
from rp2f.results.metrics import acc
from rp2f.storage.results import read_results
from rp2f.training import callbacks, loop

TIMED = [
    ("run", loop, "_next_lesson"),
    ("run", loop, "_save_lesson"),
    ("epoch_start", Training, "on_train_epoch_start"),
    ("epoch_end", callbacks.EpochCheckpoints, "on_train_epoch_end"),
    ("alignment", FittedReadout, "_update_batch_norm"),
    ("alignment", FittedReadout, "_follow_drift"),
    ("scoring", loop, "_score"),
]


def main() -> None:
    trial, options = Trial.from_arguments()
    spans: dict[str, list[tuple[float, float]]] = defaultdict(list)

    def timed(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            began, result = trial.now(), function(*args, **kwargs)
            spans[name].append((began, trial.now()))
            return result

        return call

    def seconds(name: str) -> float:
        return sum(end - start for start, end in spans[name])

    for name, owner, attribute in TIMED:
        setattr(owner, attribute, timed(name, getattr(owner, attribute)))
    with tempfile.TemporaryDirectory() as folder:
        flags = {
            "data.root": trial.root,
            "data.tasks": trial.tasks,
            "stop_after_task": trial.learnt,
            "trainer.max_epochs": trial.epochs,
            "trainer.limit_train_batches": trial.share,
            "trainer.accelerator": trial.device,
            "trainer.devices": 1,
            "seed_everything": trial.seed,
            "run_dir": folder,
        }
        options += [f"--{key}={value}" for key, value in flags.items()]
        if status := cli.main(["fit", f"--config={trial.protocol}.yaml", *options]):
            raise SystemExit(status)
        record = read_results(Path(folder, "results.json"))

    began, last, ended = spans["run"][0][0], spans["epoch_start"][-1][0], spans["run"][-1][1]
    trial.answer(
        acc(record.matrices["task_il"]),
        whole=ended - began,
        training=ended - began - seconds("scoring") - seconds("alignment"),
        scoring=seconds("scoring"),
        alignment=seconds("alignment"),
        last_epoch=next(end for _, end in spans["epoch_end"] if end > last) - last,
    )


if __name__ == "__main__":
    main()
