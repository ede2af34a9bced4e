"""Fit and score other read-outs on the encoders that a run has kept, without training."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rp2f.config.declaration import LOCAL
from rp2f.config.parser import Layer
from rp2f.config.settings import Setting, differences, selected
from rp2f.errors import InputError
from rp2f.storage.kept_tasks import task_weights_path
from rp2f.storage.results import write_results
from rp2f.storage.schema import RunState
from rp2f.storage.stored_run import StoredRun
from rp2f.training.changes import changes_since, inputs_of
from rp2f.training.folder import RunFolder
from rp2f.training.loop import replay_tasks
from rp2f.training.resolution import resolve
from rp2f.training.run import Run
from rp2f.training.run_config import RunConfig, require_trusted, run_parser
from rp2f.training.source_code import release


def rescore(
    saved: StoredRun,
    run_dir: str,
    layers: Sequence[Layer],
    flags: Sequence[str],
    trust: Sequence[str],
) -> Run:
    """Write a `results.json` to `run_dir`. The layers and flags may change only the read-outs."""
    kept, was = _kept_tasks(saved), saved.state.record
    stored = selected(saved.settings, lambda each: not _is_of_machine(each))
    require_trusted(stored, trust, saved.checkpoint.path)
    config = RunConfig.of(resolve(run_parser(learns=False), layers, flags, stored))
    other = differences(*(selected(own, _shapes_training) for own in (stored, config.settings)))
    if lines := [*other.values()]:
        raise InputError("\n".join(["Only the read-outs can change without training:", *lines]))
    run = Run(replace(config, run_dir=run_dir))
    if run.process.processes > 1:
        raise InputError("Rescoring takes a single device.")
    run.folder.require_separate(run.data)
    with run.folder.locked():
        if run.folder.holds_run:
            raise InputError(f"{run.folder.path} holds results already. Choose another --run_dir.")
        run.read_images(saved)
        run.plan(run.data)
        if lines := changes_since(was, run.config, run.data, only_images=True):
            heading = f"{run.data.root} holds other images than the run had:"
            raise InputError("\n".join([heading, *lines]))
        run.model.set_trainable(saved.checkpoint.model.trainable)
        record = replace(run.blank_record(), config=run.settings, analyses=was.analyses)
        record.inputs = (was.inputs or {}) | {
            k: v for k, v in inputs_of(run.config, run.data).items() if v
        }
        record.revisions, record.finished = was.revisions, was.finished
        record.releases, run.state = [*dict.fromkeys([*was.releases, release()])], RunState(record)
        run.describe_images()
        run.start_clock(work=0)
        with run.signals.handled():
            replay_tasks(run, kept, saved.state.lesson)
        run.stop_clock()
        write_results(run.folder.results, record)
    return run


def _kept_tasks(saved: StoredRun) -> Path:
    """Return the folder of a run's kept tasks, if it holds all that the run has finished."""
    place = saved.checkpoint.path.parent.parent
    if not (saved.has_folder and saved.checkpoint.run) or "ckpt_path" in saved.settings:
        raise InputError(f"{saved.checkpoint.path} is not in the folder of a run of `rp2f fit`.")
    if not saved.state.record.learnt:
        raise InputError(f"The run in {place} has not finished a task yet.")
    kept = RunFolder(place).tasks
    for lessons in range(saved.state.lesson + 1):
        if not (file := task_weights_path(kept, lessons)).is_file():
            raise InputError(
                f"{file} is missing. Fit the run with --keep_tasks true from its start."
            )
    return kept


def _is_of_machine(setting: Setting) -> bool:
    """Whether it concerns devices, callbacks, loggers or the cache, which are not carried over."""
    return setting.path[0] in ("trainer", "feature_cache") and LOCAL in setting.role


def _shapes_training(setting: Setting) -> bool:
    return not (_is_of_machine(setting) or setting.path[0] in ("readout", "readouts"))
