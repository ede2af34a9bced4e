"""`rp2f sweep`: check a study, then run what is unfinished of it."""

import json
import shlex
import signal
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path

from jsonargparse import Namespace
from lightning.pytorch.cli import LightningArgumentParser

from rp2f.atomic import write_atomically
from rp2f.commands.base import Command
from rp2f.commands.preflight import Preflight
from rp2f.data.module import TaskData
from rp2f.errors import InputError, RunError, Stopped, counted, require_range
from rp2f.options.settings import differences
from rp2f.results.cells import as_csv
from rp2f.studies.job import Job
from rp2f.studies.local import run_here, slots
from rp2f.studies.plan import SEARCH, Entry, Study
from rp2f.studies.search import Search, at_edge, spelt, winner
from rp2f.studies.slurm import Array
from rp2f.training.folder import RunFolder
from rp2f.training.provenance import changed_inputs, inputs_of

STUDY_FORMAT = 1
_FOR_FIT = (
    *("--data", "--backbone", "--method", "--readout", "--optimizer", "--lr_scheduler"),
    *("--recipe", "--bfloat16", "--label_smoothing", "--feature_cache", "--keep_tasks"),
    "--trainer",
)


class Sweep(Command):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add = parser.add_argument
        add("--run_dir", type=str, required=True, help="The folder for all of the study's runs.")
        add("--format", type=int, default=STUDY_FORMAT, help="The study format's version.")
        add("--protocol", type=list[str] | str, required=True, help="A protocol file, or several.")
        add("--variants", type=dict, required=True, help="Each name's method file or settings.")
        add("--seeds", type=list[int] | int, default=[0], help="A list, such as [0,1,2].")
        add("--orders", type=list[int] | None, help="A data.class_order_seed for each seed.")
        add("--grid", type=dict | list[dict] | None, help="Values to try, for every variant.")
        parser.add_class_arguments(Search, "search")
        add("--settings", type=dict | None, help="Settings that all variants start from.")
        add("--jobs", type=int | None, help="Runs at once. Null is one for each GPU or core.")
        add("--slurm", type=dict | None, help="sbatch's options. Null runs on this machine.")
        parser.epilog = f"The options of fit under {', '.join(_FOR_FIT)} go to every run."

    def parse(self, args: list[str]) -> Namespace:
        own, self.flags = list[str](), list[str]()
        target = own
        for arg in args:
            if arg.startswith("--") or arg in ("-c", "-h"):
                target = self.flags if arg.startswith(_FOR_FIT) else own
            target.append(arg)
        return super().parse(own)

    def execute(self) -> None:
        options = self.config
        if options.format != STUDY_FORMAT:
            raise InputError(
                f"The study has format {options.format}; this rp2f reads {STUDY_FORMAT}."
            )
        if options.jobs is not None:
            require_range("jobs", options.jobs, at_least=1)
        self.folder = Path(options.run_dir).expanduser()
        files = [Path(file.absolute) for file in options.config or [] if file]
        study = Study(
            options.protocol,
            options.variants,
            options.seeds,
            options.settings,
            self.flags,
            beside=[file.parent for file in reversed(files)],
            orders=options.orders,
            grid=options.grid,
            search=Search(**options.search.as_dict()),
        )
        entries = study.entries()
        with _stopping_on_signals(in_slurm=options.slurm is not None):
            plain = [
                job for e in entries if not e.points for job in study.repeats(e, {}, self.folder)
            ]
            checked = self._preflights(plain)
            won = self._search(study, [entry for entry in entries if entry.points])
            if study.search.only:
                return
            self._complete(checked | self._preflights(won), self.folder)
        folder = shlex.quote(str(self.folder))
        print(f"The study is complete. Next: rp2f report {folder} --output {folder}/report")

    def _preflights(self, jobs: list[Job]) -> dict[Preflight, list[Job]]:
        alike: dict[tuple[str, ...], list[Job]] = {}
        for job in jobs:
            alike.setdefault(tuple(job.args), []).append(job)
        here = self.config.slurm is None
        return {
            Preflight(
                own[0].name.rpartition(", seed ")[0] or own[0].name, [*args], runs_here=here
            ): own
            for args, own in alike.items()
        }

    def _search(self, study: Study, entries: list[Entry]) -> list[Job]:
        """Run the grids, and give the winners' jobs."""
        if not entries:
            return []
        trials = [study.trials(entry, self.folder) for entry in entries]
        print("First the search, on validation images.")
        self._complete(self._preflights([*chain(*trials)]), self.folder / SEARCH)
        rows, jobs = [["variant", "setting", f"{study.search.by}_acc", "chosen"]], []
        for entry, own in zip(entries, trials, strict=True):
            best = winner(entry.label, entry.points, scores := [*map(study.search.score, own)])
            for point, score in zip(entry.points, scores, strict=True):
                text = "" if score is None else f"{score:.2f}"
                rows.append([entry.label, spelt(point), text, "yes" if point is best else ""])
            edge = "".join(
                f" {key} lies at the grid's edge." for key in at_edge(best, entry.points)
            )
            print(f"{entry.label} takes {spelt(best)}.{edge}")
            jobs += study.repeats(entry, best, self.folder)
        write_atomically(self.folder / "search.csv", as_csv(rows).encode())
        print(f"All scores are in {self.folder / 'search.csv'}.", flush=True)
        return jobs

    def _complete(self, checked: dict[Preflight, list[Job]], place: Path) -> None:
        """`place` names the jobs in SLURM's queue."""
        self.checked, here = checked, self.config.slurm is None
        array = None if here else Array(place, self.config.slurm, self._trainers())
        jobs = [job for jobs in self.checked.values() for job in jobs]
        left = [job for job in jobs if not job.finished]
        for variant in self.checked:
            RunFolder(self.folder).require_apart(variant.data)
            self._refuse_changed_runs(variant, None)
        print(
            f"{counted(len(jobs), 'run')}, of which {len(jobs) - len(left)} finished.", flush=True
        )
        if not left:
            self._check_inputs()
            return
        failures = []
        with RunFolder(self.folder).locked():
            self._check_inputs()
            endings = self._in_slurm(array, left) if array else self._here(left, len(jobs))
            with closing(endings):
                for count, (job, killed) in enumerate(endings, start=len(jobs) - len(left) + 1):
                    outcome = (
                        "finished" if job.succeeded else "diverged" if job.finished else "FAILED"
                    )
                    print(f"[{count}/{len(jobs)}] {job.name}: {outcome}", flush=True)
                    if not job.finished:
                        failures.append(
                            f"{job.name}: {killed or job.last_words()}\n  Log: {job.log}"
                        )
        if failures:
            heading = f"{len(failures)} of {counted(len(jobs), 'run')} failed."
            raise RunError("\n".join([f"{heading} The same command tries them again.", *failures]))

    def _refuse_changed_runs(self, variant: Preflight, data: TaskData | None) -> None:
        inputs = inputs_of(variant.settings, data)
        for job in self.checked[variant]:
            if not (record := job.record()):
                continue
            settings = variant.settings | {"seed_everything": job.seed}
            for what, changes in (
                ("settings", [*differences(record.config, settings).values()]),
                ("inputs", changed_inputs(record, settings, inputs)),
            ):
                if changes:
                    advice = "Undo that, rename the variant or choose another --run_dir."
                    heading = f"{job.folder} holds a run with other {what}:"
                    raise InputError("\n".join([heading, *changes, advice]))

    def _check_inputs(self) -> None:
        alike: dict[str, list[Preflight]] = {}
        for variant in self.checked:
            inputs = [variant.settings[key] for key in ("data", "backbone", "trainer")]
            alike.setdefault(json.dumps(inputs), []).append(variant)
        for variants in alike.values():
            left = [v for v in variants if not all(job.finished for job in self.checked[v])]
            data = left[0].check_inputs() if left else variants[0].remaining_images()
            for variant in variants:
                self._refuse_changed_runs(variant, data)
                if data and variant in left[1:]:
                    variant.check_method(data)

    def _trainers(self) -> list[dict[str, object]]:
        return [variant.settings["trainer"] for variant in self.checked]

    def _here(self, left: list[Job], total: int) -> Generator[tuple[Job, str], None, None]:
        places = [variant.process for variant in self.checked]
        shares = slots(self.config.jobs, total, places)
        at_once = min(len(shares), len(left))
        print(f"Running {at_once} at a time. Each has a log under {self.folder}.", flush=True)
        return run_here(left, shares)

    def _in_slurm(self, array: Array, left: list[Job]) -> Generator[tuple[Job, str], None, None]:
        if array.queued():
            print(f"Waiting for the jobs named {array.name} in SLURM's queue.", flush=True)
        else:
            number = array.submit(left, self.config.jobs)
            print(f"Submitted SLURM job {number}, and waiting for it.", flush=True)
        return array.watch(left)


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
