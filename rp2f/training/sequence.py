"""The only loop over tasks."""

from contextlib import closing

import torch
from lightning import Callback
from lightning.pytorch.loggers import Logger

from rp2f.methods.phase import Phase
from rp2f.methods.recipe import Recipe
from rp2f.training.board import Board
from rp2f.training.callbacks import (
    AccuracyMatrices,
    AverageStatistics,
    Curves,
    Lifecycle,
    Run,
    Save,
)
from rp2f.training.state import Stage
from rp2f.training.trainers import Trainers


def learn_tasks(run: Run, recipe: Recipe, trainers: Trainers, until: int) -> None:
    """Train from wherever the run stands until it has learnt `until` tasks."""
    plan = run.method.plan(len(run.data.tasks))
    with closing(Board(run.folder.path, run.state)) as board, closing(run.progress):
        while run.state.record.learnt < until:
            earlier, tasks = plan[: run.state.lesson], plan[run.state.lesson]
            done = trainers.epochs * sum(map(run.data.image_count, earlier))
            run.progress.begin_task(done + run.state.epoch * run.data.image_count(tasks))
            _learn_lesson(run, tasks, recipe, trainers, [board] if trainers.tensorboard else [])


def _learn_lesson(
    run: Run, tasks: range, recipe: Recipe, trainers: Trainers, loggers: list[Logger]
) -> None:
    method, state = run.method, run.state
    run.reseed("grow", alike=True)
    for classes in run.data.tasks[state.heads : tasks.stop]:
        method.add_task(len(classes))
        state.heads += 1
    method.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    phases = method.phases(run.data.teach(tasks, run.place), recipe)
    for phase in phases[state.phase :]:
        stage = Stage(
            tasks=tasks,
            task_count=len(run.data.tasks),
            name=phase.name,
            epochs=phase.epochs or trainers.epochs,
            opens_lesson=phase is phases[0],
            closes_lesson=phase is phases[-1],
        )
        trainer = trainers.build(
            stage.epochs, _callbacks(run, stage, phase), loggers, run.folder.path
        )
        # Only a phase that was interrupted has optimisers and an epoch count to restore.
        checkpoint = run.folder.checkpoint if state.epoch else None
        trainer.fit(phase, datamodule=run.data, ckpt_path=checkpoint, weights_only=True)


def _callbacks(run: Run, stage: Stage, phase: Phase) -> list[Callback]:
    in_order = (Curves, Lifecycle, AccuracyMatrices, Save)
    return [AverageStatistics(), *(kind(run, stage, phase) for kind in in_order)]
