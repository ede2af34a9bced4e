"""What a user is told around a run: of its data, its start and its end."""

from collections.abc import Collection, Sequence

from rp2f.console import note, say, warn
from rp2f.data.catalogue import Catalogue
from rp2f.data.ledger import Use
from rp2f.data.module import Process, TaskData
from rp2f.data.reader import Reader
from rp2f.errors import counted, some
from rp2f.methods import Method
from rp2f.model.model import Model
from rp2f.model.update_report import UpdateReport
from rp2f.results.record import Record
from rp2f.results.tables import own_summary, summary
from rp2f.training.folder import RunFolder
from rp2f.training.progress import duration, hours_on_cpu
from rp2f.training.trainers import Trainers


def images(data: TaskData, parent: Model | None) -> None:
    """A user's own classes with their image counts, task by task, and what was left out."""
    before = parent.catalogue if parent else Catalogue()
    if data.dataset == "folders":
        trained, split = data.train.counts(), "validation" if data.options.validation else "test"
        scored, ledger = data.scored.counts(), data.catalogue.ledger
        split = "held out" if split == "test" and not (ledger.uses == Use.TEST).any() else split
        for number, task in list(enumerate(data.tasks, start=1))[len(before.tasks) :]:
            say(f"Task {number}, {counted(len(task), 'class')}:")
            say(f"{'train':>9} {split:>10}  class")
            for name in task:
                say(f"{trained[name]:>9,} {scored[name]:>10,}  {name}")
        if before.tasks:
            say("\n".join(UpdateReport.of(data.intake, before, data.catalogue).about_photos()))
    ledger, classes = data.catalogue.ledger, data.catalogue.classes
    kept = ledger.labels[ledger.kept & ledger.scorable(bool(data.options.validation))].unique()
    note(*data.reader.notes())
    keeps = parent and parent.by_statistics
    unmeasured(data, {classes[label] for label in kept.tolist() if keeps})


def start(
    record: Record, data: TaskData, process: Process, folder: RunFolder, continues: bool
) -> None:
    copies = f"{process.processes} x " if process.processes > 1 else ""
    taught = f"{len(data.train):,} training images, " * ("ckpt_path" not in record.config)
    say(
        f"{record.method} on {data.dataset}: {sum(map(len, data.tasks))} classes in "
        f"{counted(data.lessons, data.noun)}, {taught}"
        f"seed {record.seed}, on {copies}{process.device.type}"
    )
    if continues:
        place = (
            "the stream" if record.scenario == "blurry" else f"from {data.noun} {record.learnt + 1}"
        )
        say(f"Continuing {place} in {folder.path}")
    elif folder.config.exists():
        say(f"Starting from the beginning, as {folder.checkpoint} does not exist")
    else:
        say(f"Starting a run in {folder.path}")


def end(record: Record, folder: RunFolder, *, restarted: bool) -> None:
    flags = "--stop_after_task or --restart" if restarted else "--stop_after_task"
    ending = (
        f"The run is complete; it took {duration(record.seconds)}."
        if record.finished
        else f"Stopped after task {record.learnt} of {len(record.tasks)}. "
        f"The same command without {flags} continues."
    )
    own = record.config["data"].get("dataset") == "folders"
    scores = own_summary(record) if own and record.scenario == "classes" else summary(record)
    say(f"\n{scores}\n\n{ending}")
    say(f"Results:    {folder.results}\nCheckpoint: {folder.checkpoint}")
    if folder.tensorboard.exists():
        say(f"Curves:     tensorboard --logdir {folder.tensorboard}")


def unmeasured(data: TaskData, kept: Collection[str] = ()) -> None:
    """`kept` are the classes that the model has held-out features of."""
    counts = data.scored.counts()
    if missing := [repr(n) for n in data.catalogue.classes if not counts.get(n) and n not in kept]:
        note(f"Not measured, for lack of test or held-out photos: {some(missing)}.")


def lost(reader: Reader) -> None:
    if reader.lost:
        files = counted(len(reader.lost), "file")
        note(f"Skipped {files} that went missing or changed meanwhile: {some(reader.lost)}.")


def if_slow(method: Method, data: TaskData, lessons: Sequence[range], trainers: Trainers) -> None:
    trained = [
        tasks for tasks in lessons if method.trains_extractor(tasks[0], data.class_counts(tasks))
    ]
    images = round(method.step_cost * trainers.epochs * sum(map(data.image_count, trained)))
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
