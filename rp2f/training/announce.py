"""The messages of a run: about its images, its start, its scores and its end."""

from collections.abc import Sequence

from rp2f.console import note, say, warn
from rp2f.errors import counted
from rp2f.index.image_index import Use
from rp2f.model.encoder_report import encoder_sentence
from rp2f.results.summary import accuracy, headlines, summary, user_data_summary
from rp2f.training.loggers import RunTensorBoard
from rp2f.training.progress import duration, hours_on_cpu
from rp2f.training.run import Run


def images(run: Run) -> None:
    """List a user's own classes with their numbers of images, and say what was left out."""
    data, index = run.data, run.data.registry.index
    if not data.options.is_public:
        trained, scored, split = data.train.counts(), data.scored.counts(), run.record.split
        split = "held out" if split == "test" and not (index.uses == Use.TEST).any() else split
        for number, task in list(enumerate(data.tasks, start=1))[run.config.known_tasks :]:
            say(f"Task {number}, {counted(len(task), 'class')}:")
            say(f"{'train':>9} {split:>10}  class")
            for name in task:
                say(f"{trained[name]:>9,} {scored[name]:>10,}  {name}")
        if run.update:
            say("\n".join(run.update.sentences()))
    kept = index.labels[index.kept & index.scorable(bool(data.options.validation))].unique()
    keeps = run.before and run.before.predicts_by_statistics
    names = {data.registry.classes[label] for label in kept.tolist() if keeps}
    note(*data.reader.notes(), *data.unscored_class_notes(but=names))


def start(run: Run, *, continues: bool) -> None:
    record, data, process, folder = run.record, run.data, run.process, run.folder
    copies = f"{process.processes} x " if process.processes > 1 else ""
    taught = "" if run.before else f"{len(data.train):,} training images, "
    say(
        f"{record.method} on {data.options.dataset}: {sum(map(len, data.tasks))} classes in "
        f"{counted(data.lessons, data.noun)}, {taught}"
        f"seed {record.seed}, on {copies}{process.device.type}"
    )
    if continues:
        place = (
            f"from {data.noun} {record.learnt + 1}"
            if data.images_streamed is None
            else "the stream"
        )
        place = "the update" if run.model.metadata.mid_update else place
        say(f"Continuing {place} in {folder.path}")
    elif folder.config.exists():
        say(f"Starting from the beginning, as {folder.checkpoint} does not exist")
    else:
        say(f"Starting a run in {folder.path}")


def scores(run: Run) -> None:
    """Send the newest row of the accuracy matrices to the loggers and to the user."""
    record, data, scalars = run.record, run.data, dict[str, float | None]()
    for name, matrices in record.readouts.items():
        for key, matrix in matrices.items():
            tag = key if name == record.readout else f"{name}_{key}"
            scalars |= {f"{tag}/task_{t + 1:02}": cell for t, cell in enumerate(matrix[-1])}
            scalars |= {f"{tag}/{k}": value for k, value in record.measures(key, name).items()}
    run.log(scalars)
    if data.images_streamed is not None:
        known, share = len(run.model.classes), record.acc("class_il")
        text = "not measured" if share is None else f"{share:.1f}%"
        run.progress.say(f"After {data.images_streamed:,} images of {known:,} classes: {text}")
        return
    due = record.learnt <= 20 or record.learnt % 20 == 0 or record.learnt == len(record.tasks)
    for logger in run.loggers:
        if due and isinstance(logger, RunTensorBoard):  # a picture takes longer than a small task
            logger.log_matrices()
    if data.options.is_public:
        run.progress.say(f"After task {record.learnt}: {headlines(record)}")
    elif record.learnt < len(record.tasks):
        run.progress.say(f"After {data.noun} {record.learnt}. {accuracy(record)}")


def end(run: Run) -> None:
    record, folder = run.record, run.folder
    flags = "--stop_after_task or --restart" if run.config.restart else "--stop_after_task"
    ending = (
        f"The run is complete; it took {duration(record.seconds)}."
        if record.finished
        else f"Stopped after task {record.learnt} of {len(record.tasks)}. "
        f"The same command without {flags} continues."
    )
    own = not run.data.options.is_public and record.scenario == "classes"
    text = user_data_summary(record) if own else summary(record)
    if own and record.finished and len(run.data.new_images.images) + run.data.new_images.known:
        text = f"{encoder_sentence(*run.encoder_training())}\n{text}"
    say(f"\n{text}\n\n{ending}")
    say(f"Results:    {folder.results}\nCheckpoint: {folder.checkpoint}")
    if folder.tensorboard.exists():
        say(f"Curves:     tensorboard --logdir {folder.tensorboard}")


def if_slow(run: Run, lessons: Sequence[range]) -> None:
    """Warn if training these lessons would take hours on this CPU."""
    method, data, trainers = run.method, run.data, run.trainers
    trained = filter(run.trains, lessons)
    images = round(method.step_cost * trainers.epochs * sum(map(data.image_count, trained)))
    images *= run.process.device.type == "cpu"
    size = [round(data.options.train_crop * side) for side in data.train.size]
    if images and (hours := hours_on_cpu(method.extractor, size, images, trainers.in_bfloat16)):
        instead = (
            "--config frozen.yaml or a smaller --data.image_size"
            if method.extractor.pretrained
            else "--config cifar100-small.yaml, which takes minutes"
        )
        warn(
            f"On this CPU the run will take many hours: roughly {hours:.0f} for the training steps "
            f"alone. Use a GPU, or try {instead}.",
        )
