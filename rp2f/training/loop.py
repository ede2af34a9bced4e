"""The only loop over tasks: train the method, update the read-outs, score, and save."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import torch

from rp2f.data.batches import Lesson
from rp2f.data.cache import cached_on_disk
from rp2f.data.features import LessonFeatures
from rp2f.index.image_index import Use
from rp2f.index.image_set import ImageSet
from rp2f.model.evaluator import Evaluator
from rp2f.networks.backbone import channels_last
from rp2f.readouts.base import ReadoutData
from rp2f.storage.kept_tasks import load_task_weights, save_task_weights, task_weights_path
from rp2f.storage.results import write_results
from rp2f.training import announce
from rp2f.training.callbacks import (
    AverageStatistics,
    EpochCheckpoints,
    LossCurves,
    RunCheckpoints,
    Stage,
)
from rp2f.training.loggers import GlobalStepLogger, RunTensorBoard
from rp2f.training.method_checks import MemoryCheck, OptimizerCheck
from rp2f.training.optimizers import Schedule
from rp2f.training.run import Run
from rp2f.training.scoring import AccuracyMatrices, Scoring

_SPECTRUM_IMAGES = 1000


def learn_tasks(run: Run, until: int) -> None:
    """Train from wherever the run stands until it has learnt `until` tasks."""
    run.trainers.connect()
    with closing(RunTensorBoard(run.folder.tensorboard, run.state)) as board, closing(run.progress):
        own = [GlobalStepLogger(logger, run.state) for logger in run.trainers.own_loggers]
        run.loggers = [*[board] * run.trainers.tensorboard, *own]
        if run.before and run.model.metadata.learnt == len(run.data.tasks):
            _update_without_task(run)
        if not run.model.metadata.tasks:
            _keep_task(run)
        while run.record.learnt < until:
            _learn_lesson(run, _train_method)
            _keep_task(run)
            _save_lesson(run)
            if run.record.learnt < until:
                run.signals.after_save()
        for logger in run.trainers.own_loggers:
            logger.finalize("success")


def replay_tasks(run: Run, kept: Path, lessons: int) -> None:
    """Fit and score the read-outs as `learn_tasks` does, but on weights that were `kept`."""
    sizes = [load_task_weights(task_weights_path(kept, 0), run.method)]

    def restore_method(run: Run, lesson: Lesson) -> None:
        for readout in run.readouts:
            readout.begin_task(run.method)
        sizes.append(load_task_weights(task_weights_path(kept, run.state.lesson + 1), run.method))
        channels_last(run.model.to(run.process.device))

    with closing(run.progress):
        while run.state.lesson < lessons:
            _learn_lesson(run, restore_method)
    run.record.stored_numbers = sizes[-1] + run.model.readout_numbers()


def _update_without_task(run: Run) -> None:
    """Train on the images of known classes, if any are to, and replace the last scores."""
    tasks, metadata, lesson = len(run.data.tasks), run.model.metadata, None
    if run.data.review:
        run.progress.begin_task(run.state.epoch * len(run.data.review.trainable))
        metadata.mid_update = True
        _train_method(run, lesson := _teach(run, range(tasks, tasks)))
        _update_readouts(run, lesson)
        metadata.mid_update = False
    if run.record.learnt == tasks:
        run.record.keep_rows(slice(-1))
    _score(run, lesson)
    _save_lesson(run)


def _learn_lesson(run: Run, train: Callable[[Run, Lesson], None]) -> None:
    lesson = _next_lesson(run)
    trains = run.method.trains_extractor(lesson.earlier, lesson.counts)
    cache = None if trains else run.settings["feature_cache"]
    with cached_on_disk(run.method.extractor, run.model.metadata.readout["grids"], cache):
        train(run, lesson)
        _update_readouts(run, lesson)
        _score(run, lesson)
    run.state.lesson += 1


def _next_lesson(run: Run) -> Lesson:
    """Grow the model for the lesson at which the run stands."""
    data, state, metadata = run.data, run.state, run.model.metadata
    *earlier, tasks = run.method.plan(data.lessons)[: state.lesson + 1]
    done = run.trainers.epochs * sum(map(data.image_count, earlier))
    run.progress.begin_task(done + state.epoch * data.image_count(tasks))
    run.reseed("grow", alike=True)
    new = data.tasks[len(metadata.tasks) : tasks.stop]
    run.method.grow(map(len, new), data.train.size)
    metadata.tasks = data.known_after(tasks.stop)
    metadata.learnt = min(metadata.learnt, len(metadata.tasks) - 1)
    metadata.lessons = [*metadata.lessons, *map(list[str | None], new)]
    return _teach(run, tasks)


def _teach(run: Run, tasks: range) -> Lesson:
    """Return the lesson of these tasks, and enter its images in the model's index."""
    data, metadata = run.data, run.model.metadata
    channels_last(run.model.to(run.process.device))
    lesson = data.teach(tasks, run.process, len(metadata.tasks) - len(metadata.lessons))
    images = data.index_of(tasks)
    trains = run.method.trains_extractor(lesson.earlier, lesson.counts)
    if trains or not metadata.can_subtract_images:
        taught = torch.isin(images.keys, data.training_images(tasks).keys)
        images = replace(images, uses=images.uses.masked_fill(taught, Use.IN_WEIGHTS))
    run.model.index = run.model.index.including(images)
    return lesson


def _train_method(run: Run, lesson: Lesson) -> None:
    method, state, trainers = run.method, run.state, run.trainers
    memory, saving = MemoryCheck(method), RunCheckpoints(run)
    if state.phase == state.epoch == 0:
        for readout in run.readouts:
            readout.begin_task(method)
        run.reseed("begin", alike=True)
        method.begin_task(lesson)
    memory.require_restorable()
    phases = method.phases(lesson, run.optimizer_factory)
    for phase in phases[state.phase :]:
        stage = Stage(phase, trainers.epochs_of(phase), phase is phases[-1], run.data.noun)
        of_run = [LossCurves(run, stage), EpochCheckpoints(run, stage), run.signals]
        callbacks = [Schedule(), AverageStatistics(), OptimizerCheck(phases), memory, *of_run]
        trainer = trainers.for_phase(phase, callbacks, run.loggers, saving, run.folder.path)
        run.data.lesson = phase.training_data()
        # Only a phase that was interrupted has optimisers and an epoch count to restore.
        checkpoint = run.folder.checkpoint if state.epoch else None
        trainer.fit(phase, datamodule=run.data, ckpt_path=checkpoint, weights_only=True)
    run.model.to(run.process.device)
    run.reseed("end", alike=True)
    for name, values in (method.end_task(lesson) or {}).items():
        state.record.analyses.setdefault(name, {})[str(lesson.number)] = values
    memory.require_restorable()


def _update_readouts(run: Run, lesson: Lesson) -> None:
    run.synchronise(f"{run.data.noun} {lesson.number}")
    taught = run.data.training_images(lesson.span)
    new, reviewed = run.data.new_images.images, run.data.reviewed(lesson.span)
    at_hand, model = ImageSet.joined([new, reviewed]), run.model
    data = ReadoutData(model.index, at_hand, taught.keys, model.in_series, reviewed.keys, new.keys)
    for readout in run.readouts:
        run.reseed("readout", alike=True)
        memory = MemoryCheck(readout)
        readout.end_task(run.method, lesson, data)
        memory.require_restorable()
    if run.data.options.is_public:  # a benchmark would count kept features as exemplars
        run.model.forget_features(at_hand.keys)
    run.synchronise(f"{run.data.noun} {lesson.number}")
    run.model.metadata.learnt = len(run.model.metadata.tasks)


def _score(run: Run, lesson: Lesson | None = None) -> None:
    """Add a row to the accuracy matrices: after a lesson, or after an update that had none."""
    model, record, data = run.model, run.record, run.data
    is_last = lesson is None or lesson.number == data.lessons
    trained = lesson is not None and run.method.trains_extractor(lesson.earlier, lesson.counts)
    if trained or not run.evaluator:
        run.evaluator = Evaluator(model, data.scored, validation=bool(data.options.validation))
    if lesson is not None and trained and is_last and run.method.records_spectrum:
        # These show whether RP2F's prior has evened out the features.
        run.reseed("spectrum", alike=True)
        sample = LessonFeatures(run.method.extractor, lesson, lesson.balanced(_SPECTRUM_IMAGES))
        record.singular_values = torch.linalg.svdvals(sample.extracted()).tolist()
    if not data.score_is_due:
        return
    by_features = model.metadata.readouts == ["fitted"] and not model.fitted.has_task_heads
    by_features &= not trained and record.scenario == "classes"  # no image is encoded twice then
    scoring = Scoring(model, data, evaluator=run.evaluator if by_features else None)
    scoring.run(run.trainers.for_scoring([AccuracyMatrices(record), run.signals], run.loggers))
    record.held_out = None if data.options.validation else model.holdout_kind(model.index.keys)
    if is_last and run.before:
        model.to(run.process.device)
        record.change = run.evaluator.change_from(run.before.to(run.process.device))
    if data.images_streamed is not None and lesson and lesson.streams:
        record.add_point(data.images_streamed)
    announce.scores(run)
    if data.images_streamed is not None:  # only a stream's end is a row
        record.keep_rows(slice(int(is_last)))


def _keep_task(run: Run) -> None:
    """Write the method's weights for `rescore`, if the run keeps its tasks."""
    if run.settings["keep_tasks"] and run.leads:
        whole = run.model.metadata.heads is None
        save_task_weights(
            task_weights_path(run.folder.tasks, run.state.lesson), run.method, whole=whole
        )


def _save_lesson(run: Run) -> None:
    run.state.phase, run.state.epoch, record = 0, 0, run.record
    record.finished = record.learnt == len(record.tasks)
    of_method = sum(tensor.numel() for tensor in run.method.state_dict().values())
    record.stored_numbers = of_method + run.model.readout_numbers()
    if run.leads:
        run.save()
        if record.learnt:
            write_results(run.folder.results, record)
