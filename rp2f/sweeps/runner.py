"""Checking a study's runs, and running those that are unfinished."""

import json
import signal
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path
from typing import Any

from rp2f.atomic import write_atomically
from rp2f.config.settings import differences
from rp2f.console import say
from rp2f.data.module import TaskDataModule
from rp2f.errors import InputError, RunError, Stopped, counted
from rp2f.results.csv_text import as_csv
from rp2f.sweeps.job import Job
from rp2f.sweeps.local import outside_slurm, run_here, slots
from rp2f.sweeps.search import at_edge, point_text, winner
from rp2f.sweeps.slurm import SlurmArray
from rp2f.sweeps.study import SEARCH, Entry, Study, labelled
from rp2f.training.changes import changes_since
from rp2f.training.folder import RunFolder
from rp2f.training.run import Run
from rp2f.training.run_config import RunConfig


class CheckedVariant:
    """The jobs that share their settings, but for the seed. Creating it checks those settings.

    Any error begins with the variant's label. Unless the jobs run `here`, they will have devices
    that this machine lacks.
    """

    def __init__(self, jobs: list[Job], *, here: bool) -> None:
        self.jobs, self.here, self.settings = jobs, here, jobs[0].settings
        with self.run() as run:
            self.data, self.process = run.data, run.process
            self._refuse_changed_runs(run, None)

    @contextmanager
    def run(self) -> Iterator[Run]:
        """Build the run that its jobs will make, for checks that need no training."""
        with labelled(self.jobs[0].label), outside_slurm() if self.here else nullcontext():
            yield Run(RunConfig(self.settings, "."), on_login_node=not self.here)

    @property
    def finished(self) -> bool:
        return all(job.finished for job in self.jobs)

    def read_inputs(self) -> TaskDataModule | None:
        """Read the images and weights, so that they are downloaded once and not by every run."""
        with self.run() as run:
            if self.finished:
                return run.read_if_still_there()
            run.read_images()
            run.plan(run.data)
            run.method.load_pretrained()
        return run.data

    def check(self, data: TaskDataModule | None) -> None:
        """Check it against the images that a variant with the same data options has read."""
        with self.run() as run:
            self._refuse_changed_runs(run, data)
            if data and not self.finished:
                run.plan(data)

    def _refuse_changed_runs(self, run: Run, data: TaskDataModule | None) -> None:
        for job in self.jobs:
            if record := job.record():
                settings = differences(record.config, self.settings | {"seed_everything": job.seed})
                if changes := [*settings.values()] or changes_since(record, run.config, data):
                    what = "settings" if settings else "inputs"
                    heading = f"{job.folder} holds a run with other {what}:"
                    advice = "Undo that, rename the variant or choose another --run_dir."
                    raise InputError("\n".join([heading, *changes, advice]))


@dataclass
class Sweep:
    """Runs a study in `folder`: `at_once` runs at a time, here or with these options of `slurm`."""

    study: Study
    folder: Path
    at_once: int | None = None
    slurm: dict[str, Any] | None = None

    def run(self) -> None:
        study, entries = self.study, self.study.entries()
        with _stopping_on_signals(in_slurm=self.slurm is not None):
            plain = (study.repeats(each, {}, self.folder) for each in entries if not each.points)
            variants = self._variants(chain(*plain))
            winners = self._search([entry for entry in entries if entry.points])
            if not study.search.only:
                self._complete(variants + self._variants(winners), self.folder)

    def _variants(self, jobs: Iterable[Job]) -> list[CheckedVariant]:
        alike = (own for _, own in groupby(jobs, lambda job: (job.label, job.settings)))
        return [CheckedVariant([*own], here=self.slurm is None) for own in alike]

    def _search(self, entries: list[Entry]) -> list[Job]:
        """Run the grids, and return the winners' jobs."""
        if not entries:
            return []
        study = self.study
        trials = [study.trials(entry, self.folder) for entry in entries]
        say("First the search, on validation images.")
        self._complete(self._variants(chain(*trials)), self.folder / SEARCH)
        rows, jobs = [["variant", "setting", f"{study.search.by}_acc", "chosen"]], []
        for entry, own in zip(entries, trials, strict=True):
            best = winner(entry.label, entry.points, scores := [*map(study.search.score, own)])
            for point, score in zip(entry.points, scores, strict=True):
                text = "" if score is None else f"{score:.2f}"
                rows.append([entry.label, point_text(point), text, "yes" if point is best else ""])
            edge = "".join(
                f" {key} lies at the grid's edge." for key in at_edge(best, entry.points)
            )
            say(f"{entry.label} takes {point_text(best)}.{edge}")
            jobs += study.repeats(entry, best, self.folder)
        write_atomically(self.folder / "search.csv", as_csv(rows).encode())
        say(f"All scores are in {self.folder / 'search.csv'}.")
        return jobs

    def _complete(self, variants: list[CheckedVariant], place: Path) -> None:
        """Run the unfinished jobs. `place` names them in SLURM's queue."""
        trainers = [variant.settings["trainer"] for variant in variants]
        array = None if self.slurm is None else SlurmArray(place, self.slurm, trainers)
        jobs = [job for variant in variants for job in variant.jobs]
        left, failures = [job for job in jobs if not job.finished], []
        for variant in variants:
            RunFolder(self.folder).require_separate(variant.data)
        say(f"{counted(len(jobs), 'run')}, of which {len(jobs) - len(left)} finished.")
        if not left:
            _check_inputs(variants)
            return
        with RunFolder(self.folder).locked():
            _check_inputs(variants)
            endings = array.run(left, self.at_once) if array else self._here(variants, left)
            with closing(endings):
                for count, (job, killed) in enumerate(endings, start=len(jobs) - len(left) + 1):
                    outcome = (
                        "finished" if job.succeeded else "diverged" if job.finished else "FAILED"
                    )
                    say(f"[{count}/{len(jobs)}] {job.name}: {outcome}")
                    if not job.finished:
                        failures.append(f"{job.name}: {killed or job.failure()}\n  Log: {job.log}")
        if failures:
            heading = f"{len(failures)} of {counted(len(jobs), 'run')} failed."
            raise RunError("\n".join([f"{heading} The same command tries them again.", *failures]))

    def _here(
        self, variants: list[CheckedVariant], left: list[Job]
    ) -> Generator[tuple[Job, str], None, None]:
        total = sum(len(variant.jobs) for variant in variants)
        shares = slots(self.at_once, total, [variant.process for variant in variants])
        say(f"Running {min(len(shares), len(left))} at a time. Each has a log under {self.folder}.")
        return run_here(left, shares)


def _check_inputs(variants: Sequence[CheckedVariant]) -> None:
    alike: dict[str, list[CheckedVariant]] = {}
    for variant in variants:
        inputs = [variant.settings[key] for key in ("data", "backbone", "trainer")]
        alike.setdefault(json.dumps(inputs), []).append(variant)
    for group in alike.values():
        data = min(group, key=lambda variant: variant.finished).read_inputs()
        for variant in group:
            variant.check(data)


@contextmanager
def _stopping_on_signals(*, in_slurm: bool) -> Iterator[None]:
    advice = (
        "Submitted jobs go on, unless you scancel them. The same command waits for them again."
        if in_slurm
        else "The same command continues every run from its last finished epoch."
    )
    previous = signal.signal(signal.SIGTERM, _raise_terminated)
    try:
        yield
    except KeyboardInterrupt as stop:
        number = stop.args[0] if stop.args else signal.SIGINT
        raise Stopped(f"Stopped by {signal.Signals(number).name}. {advice}", 128 + number) from None
    finally:
        signal.signal(signal.SIGTERM, previous)


def _raise_terminated(number: int, frame: object) -> None:
    raise KeyboardInterrupt(number)
