"""The only loop over tasks."""

from collections.abc import Iterator
from contextlib import closing

from lightning.pytorch.loggers import Logger

from rp2f.methods.phase import Phase
from rp2f.methods.recipe import Recipe
from rp2f.networks.backbone import channels_last
from rp2f.training.board import Board
from rp2f.training.callbacks import (
    AccuracyMatrices,
    AverageStatistics,
    Curves,
    Lifecycle,
    Save,
    SingularValues,
)
from rp2f.training.run import Run
from rp2f.training.signals import Signals
from rp2f.training.state import Stage
from rp2f.training.trainers import Trainers


def learn_tasks(run: Run, recipe: Recipe, trainers: Trainers, signals: Signals, until: int) -> None:
    """Train from wherever the run stands until it has learnt `until` tasks."""
    signals.has_more_to_do = lambda: run.state.record.learnt < until
    with closing(Board(run.folder.tensorboard, run.state)) as board, closing(run.progress):
        loggers: list[Logger] = [board] if trainers.tensorboard else []
        while signals.has_more_to_do():
            for stage, phase in _next_lesson(run, recipe, trainers):
                shared = (Curves, Lifecycle, AccuracyMatrices, SingularValues, Save)
                callbacks = [AverageStatistics(), *(c(run, stage, phase) for c in shared), signals]
                trainer = trainers.build(phase, callbacks, loggers, run.folder.path)
                # Only a phase that was interrupted has optimisers and an epoch count to restore.
                checkpoint = run.folder.checkpoint if run.state.epoch else None
                trainer.fit(phase, datamodule=run.data, ckpt_path=checkpoint, weights_only=True)


def _next_lesson(run: Run, recipe: Recipe, trainers: Trainers) -> Iterator[tuple[Stage, Phase]]:
    """Grow the method for the lesson at which the run stands, and yield its remaining phases."""
    method, data, state = run.method, run.data, run.state
    *earlier, tasks = method.plan(len(data.tasks))[: state.lesson + 1]
    done = trainers.epochs * sum(map(data.image_count, earlier))
    run.progress.begin_task(done + state.epoch * data.image_count(tasks))

    run.reseed("grow", alike=True)
    method.grow(map(len, data.tasks[state.heads : tasks.stop]), data.train.size)
    state.heads = max(state.heads, tasks.stop)
    channels_last(method)

    phases = method.phases(data.teach(tasks, run.place), recipe)
    for phase in phases[state.phase :]:
        stage = Stage(
            tasks=tasks,
            task_count=len(data.tasks),
            name=phase.name,
            epochs=trainers.epochs_of(phase),
            opens_lesson=phase is phases[0],
            closes_lesson=phase is phases[-1],
        )
        data.lesson = phase.taught()
        yield stage, phase
