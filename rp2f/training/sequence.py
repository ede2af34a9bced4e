"""The only loop over lessons."""

from contextlib import closing

from rp2f.data.batches import Lesson
from rp2f.methods.recipe import Recipe
from rp2f.networks.backbone import channels_last
from rp2f.training.board import Board
from rp2f.training.callbacks import AverageStatistics, Curves, Epochs, RunCheckpoints, Stage
from rp2f.training.run import Run
from rp2f.training.scoring import AccuracyMatrices, Scoring
from rp2f.training.trainers import Trainers


def learn_tasks(run: Run, recipe: Recipe, trainers: Trainers, until: int) -> None:
    """Train from wherever the run stands until it has learnt `until` tasks."""
    trainers.connect()
    with closing(Board(run.folder.tensorboard, run.state)) as board, closing(run.progress):
        run.loggers = [board] * trainers.tensorboard + trainers.own_loggers
        while run.state.record.learnt < until:
            lesson = _next_lesson(run, trainers.epochs)
            _train_method(run, lesson, recipe, trainers)
            _update_readouts(run, lesson)
            _record_scores(run, lesson, trainers)
            run.end_lesson(more_to_do=lesson.tasks.stop < until)
        for logger in trainers.own_loggers:
            logger.finalize("success")


def _next_lesson(run: Run, epochs: int) -> Lesson:
    """Grow the model for the lesson at which the run stands."""
    data, state, description = run.data, run.state, run.model.description
    *earlier, tasks = run.method.plan(len(data.tasks))[: state.lesson + 1]
    done = epochs * sum(map(data.image_count, earlier))
    run.progress.begin_task(done + state.epoch * data.image_count(tasks))
    run.reseed("grow", alike=True)
    new = data.tasks[len(description.tasks) : tasks.stop]
    run.method.grow(map(len, new), data.train.size)
    description.tasks = description.tasks + new
    channels_last(run.model.to(run.process.device))
    return data.teach(tasks, run.process)


def _train_method(run: Run, lesson: Lesson, recipe: Recipe, trainers: Trainers) -> None:
    method, state = run.method, run.state
    if state.phase == state.epoch == 0:
        for readout in run.readouts:
            readout.begin_task(method)
        run.reseed("begin", alike=True)
        method.begin_task(lesson)
    phases = method.phases(lesson, recipe)
    for phase in phases[state.phase :]:
        stage = Stage(phase, trainers.epochs_of(phase), is_last=phase is phases[-1])
        callbacks = [AverageStatistics(), Curves(run, stage), Epochs(run, stage), run.signals]
        trainer = trainers.for_phase(
            phase, callbacks, run.loggers, RunCheckpoints(run), run.folder.path
        )
        run.data.lesson = phase.taught()
        # Only a phase that was interrupted has optimisers and an epoch count to restore.
        checkpoint = run.folder.checkpoint if state.epoch else None
        trainer.fit(phase, datamodule=run.data, ckpt_path=checkpoint, weights_only=True)
    run.model.to(run.process.device)
    run.reseed("end", alike=True)
    for name, values in (method.end_task(lesson) or {}).items():
        state.record.analyses.setdefault(name, {})[str(lesson.tasks.stop)] = values


def _update_readouts(run: Run, lesson: Lesson) -> None:
    run.agree(f"task {lesson.tasks.stop}")
    for readout in run.readouts:
        run.reseed("readout", alike=True)
        readout.end_task(run.method, lesson)
    run.agree(f"task {lesson.tasks.stop}")
    run.model.description.learnt = lesson.tasks.stop


def _record_scores(run: Run, lesson: Lesson, trainers: Trainers) -> None:
    record = run.state.record
    if lesson.tasks.stop == len(record.tasks) and run.method.trains_extractor(lesson.task):
        record.singular_values = run.spectrum(lesson)
    scoring = Scoring(run.model, run.data, run.process)
    scoring.run(trainers.for_scoring([AccuracyMatrices(record), run.signals]))
    run.log_scores()
