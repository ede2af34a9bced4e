"""Start a run, continue it, or find that it is complete. The commands and Python call this."""

import os
from contextlib import nullcontext

import torch

from rp2f.console import note, say
from rp2f.errors import RunError, Stopped, require_range
from rp2f.storage.results import write_results
from rp2f.storage.stored_run import StoredRun
from rp2f.training import announce
from rp2f.training.changes import inputs_of
from rp2f.training.folder import is_requeued
from rp2f.training.loop import learn_tasks
from rp2f.training.run import Run
from rp2f.training.run_config import RunConfig
from rp2f.training.source_code import release

_LEADER_PID = "RP2F_LEADER_PID"


def complete_run(config: RunConfig) -> Run:
    """Learn the tasks that the run's folder does not hold yet, and return the run."""
    run, stop = Run(config), config.stop_after_task
    last = config.known_tasks + run.data.most_tasks
    until = last if stop is None else stop
    require_range("stop_after_task", until, above=config.known_tasks, at_most=last)
    run.folder.require_separate(run.data)
    # A requeued job has the same command line, and must go on with what it began.
    if restarts := config.restart and not is_requeued() and run.folder.holds_run:
        run.folder.require_movable(config.input_paths())
    if run.leads:
        os.environ[_LEADER_PID] = str(os.getpid())
    try:
        with run.signals.handled(), run.folder.locked() if run.leads else nullcontext():
            saved = None if restarts else run.folder.saved_run(run.settings)
            if saved and (saved.state.record.finished or saved.state.record.learnt >= until):
                run.resume(saved, run.read_if_still_there(saved))
                if run.leads:
                    say("Nothing to train.")
                    write_results(run.folder.results, run.record)
            else:
                _train(run, saved, until, restarts=restarts)
    except torch.OutOfMemoryError as error:
        raise RunError(
            "The device ran out of memory. Lower --data.batch_size, --readout.probe_images or, for "
            "RP2F, --method.importance.batch_size and --method.probe_images."
        ) from error
    except Stopped as stopped:
        if run.leads and config.restart and stopped.exit_status > 128:
            advice = f"{stopped} Leave out --restart when you type it again."
            raise Stopped(advice, stopped.exit_status) from None
        if run.leads:
            raise
        # The leader explains. If it started this process, Lightning would answer a non-zero
        # status by killing the leader.
        launched = os.environ.get(_LEADER_PID) == str(os.getppid())
        raise SystemExit(0 if launched else stopped.exit_status) from None
    return run


def _train(run: Run, saved: StoredRun | None, until: int, *, restarts: bool) -> None:
    run.read_images(saved)
    data, plan = run.data, run.plan(run.data)
    if saved:
        run.resume(saved, data)
    else:
        run.begin()
    record, until = run.record, min(until, len(data.scored_tasks))
    record.config, record.inputs = run.settings, record.inputs or inputs_of(run.config, data)
    record.note_release(release(), run.method.revision)
    if run.leads:
        announce.images(run)
        if restarts:
            say(f"The earlier run is now in {run.folder.set_aside()}")
        announce.start(run, continues=saved is not None)
        run.folder.write_settings(run.settings, data)
        if saved and record.learnt:  # a kill may have come before the results
            write_results(run.folder.results, record)
        ahead = [t for t in plan if record.learnt < t.stop or not t]
        announce.if_slow(run, [t for t in ahead if t.start < until or record.scenario == "blurry"])
    run.start_clock(run.trainers.epochs * sum(map(data.image_count, plan)))
    learn_tasks(run, until)
    note(*data.reader.lost_file_notes())
