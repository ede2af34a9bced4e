"""The only loop over lessons."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from rp2f.data.batches import Lesson
from rp2f.data.ledger import Use
from rp2f.data.stream import Stream
from rp2f.formats.kept_tasks import kept_file, restore_kept
from rp2f.methods.recipe import Recipe
from rp2f.networks.backbone import channels_last
from rp2f.readouts.base import Material
from rp2f.training.board import Board, Steady
from rp2f.training.callbacks import AverageStatistics, Curves, Epochs, RunCheckpoints, Stage
from rp2f.training.method_checks import MemoryCheck, OptimizerCheck
from rp2f.training.recipes import Schedule
from rp2f.training.run import Run
from rp2f.training.scoring import AccuracyMatrices, Scoring
from rp2f.training.trainers import Trainers


def learn_tasks(run: Run, recipe: Recipe, trainers: Trainers, until: int) -> None:
    """Train from wherever the run stands until it has learnt `until` tasks."""
    trainers.connect()
    with closing(Board(run.folder.tensorboard, run.state)) as board, closing(run.progress):
        own = [Steady(logger, run.state) for logger in trainers.own_loggers]
        run.loggers = [*[board] * trainers.tensorboard, *own]
        if run.before and run.model.description.learnt == len(run.data.tasks):  # no lesson is due
            if run.state.record.learnt == len(run.data.tasks):
                run.state.record.keep_rows(slice(-1))
            _record_scores(run, trainers)
            run.end_lesson(more_to_do=False)
        if not run.model.description.tasks:
            run.keep_task(0)
        while run.state.record.learnt < until:
            lesson = _next_lesson(run, trainers.epochs)
            with run.cached_features(lesson):
                _train_method(run, lesson, recipe, trainers)
                _update_readouts(run, lesson)
                _record_scores(run, trainers, lesson)
            run.state.lesson += 1
            run.keep_task(run.state.lesson)
            run.end_lesson(more_to_do=run.state.record.learnt < until)
        for logger in trainers.own_loggers:
            logger.finalize("success")


def replay_tasks(run: Run, kept: Path, trainers: Trainers, lessons: int) -> None:
    """Fit and score the read-outs as `learn_tasks` does, but on weights that were `kept`."""
    restore_kept(kept_file(kept, 0), run.method)
    with closing(run.progress):
        while run.state.lesson < lessons:
            lesson = _next_lesson(run, trainers.epochs)
            with run.cached_features(lesson):
                for readout in run.readouts:
                    readout.begin_task(run.method)
                of_method = restore_kept(kept_file(kept, run.state.lesson + 1), run.method)
                channels_last(run.model.to(run.process.device))
                _update_readouts(run, lesson)
                _record_scores(run, trainers, lesson)
            run.state.lesson += 1
            run.state.record.stored_numbers = of_method + run.readout_numbers()


def _next_lesson(run: Run, epochs: int) -> Lesson:
    """Grow the model for the lesson at which the run stands."""
    data, state, description = run.data, run.state, run.model.description
    *earlier, tasks = run.method.plan(data.lessons)[: state.lesson + 1]
    done = epochs * sum(map(data.image_count, earlier))
    run.progress.begin_task(done + state.epoch * data.image_count(tasks))
    run.reseed("grow", alike=True)
    new = data.tasks[len(description.tasks) : tasks.stop]
    run.method.grow(map(len, new), data.train.size)
    description.tasks = data.known_after(tasks.stop)
    description.learnt = min(description.learnt, len(description.tasks) - 1)
    description.lessons = [*description.lessons, *map(list[str | None], new)]
    channels_last(run.model.to(run.process.device))
    lesson = data.teach(tasks, run.process, len(description.tasks) - len(description.lessons))
    photos = data.ledger_of(tasks)
    if run.method.trains_extractor(lesson.earlier, lesson.counts) or not _only_sums(run):
        photos = replace(photos, uses=photos.uses.masked_fill(photos.learnt, Use.TRAINED))
    run.model.ledger = run.model.ledger.including(photos)
    return lesson


def _only_sums(run: Run) -> bool:
    """Whether the read-out could give a photo back."""
    about = run.model.description
    return about.readouts == ["fitted"] and about.readout["gaussian_head"]


def _train_method(run: Run, lesson: Lesson, recipe: Recipe, trainers: Trainers) -> None:
    method, state = run.method, run.state
    memory = MemoryCheck(method)
    if state.phase == state.epoch == 0:
        for readout in run.readouts:
            readout.begin_task(method)
        run.reseed("begin", alike=True)
        method.begin_task(lesson)
    memory.require_restorable()
    phases = method.phases(lesson, recipe)
    for phase in phases[state.phase :]:
        stage = Stage(phase, trainers.epochs_of(phase), phase is phases[-1], run.data.noun)
        of_run = [Curves(run, stage), Epochs(run, stage), run.signals]
        callbacks = [Schedule(), AverageStatistics(), OptimizerCheck(phases), memory, *of_run]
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
        state.record.analyses.setdefault(name, {})[str(lesson.number)] = values
    memory.require_restorable()


def _update_readouts(run: Run, lesson: Lesson) -> None:
    run.agree(f"{run.data.noun} {lesson.number}")
    taught = run.data.training_images(lesson.span)
    material = Material(run.model.ledger, run.data.intake.images, taught.keys, run.model.in_series)
    for readout in run.readouts:
        run.reseed("readout", alike=True)
        memory = MemoryCheck(readout)
        readout.end_task(run.method, lesson, material)
        memory.require_restorable()
    if run.data.dataset != "folders":  # a benchmark would count them as exemplars
        run.model.forget_features(run.data.intake.images.keys)
    run.agree(f"{run.data.noun} {lesson.number}")
    run.model.description.learnt = len(run.model.description.tasks)


def _record_scores(run: Run, trainers: Trainers, lesson: Lesson | None = None) -> None:
    model, record, data = run.model, run.state.record, run.data
    is_last = lesson is None or lesson.number == data.lessons
    trained = lesson is not None and run.method.trains_extractor(lesson.earlier, lesson.counts)
    if lesson is not None and trained:
        run.encoder_changed()
        if is_last and run.method.records_spectrum:
            record.singular_values = run.spectrum(lesson)
    if isinstance(data, Stream) and not data.is_due:
        return
    by_sums = model.description.readouts == ["fitted"] and not model.fitted.has_task_heads
    scoring = Scoring(model, data, run.process)
    if trained or not by_sums or record.scenario != "classes":
        scoring.run(trainers.for_scoring([AccuracyMatrices(record), run.signals], run.loggers))
    else:  # no image need pass through the encoder twice
        rows, counts = run.exam.rows()
        record.add_row({"fitted": rows}, counts)
        if trainers.has_own_callbacks:  # whose test hooks expect the images
            scoring.run(trainers.for_scoring([run.signals], run.loggers))
    record.held_out = None if data.options.validation else model.holding_out(model.ledger.keys)
    if is_last:
        record.change = run.change()
    if isinstance(data, Stream) and lesson and lesson.streams:
        record.add_point(data.passed)
    run.log_scores()
    if isinstance(data, Stream):  # only its end is a row
        record.keep_rows(slice(int(is_last)))
