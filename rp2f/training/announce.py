"""What a user is told around a run: of its data, its start and its end."""

import sys
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import torch

from rp2f.data.catalogue import Catalogue
from rp2f.data.corrections import are_relabelled
from rp2f.data.digests import PIXELS
from rp2f.data.ledger import Use
from rp2f.data.module import Process, TaskData
from rp2f.data.reader import Reader
from rp2f.errors import counted, note, some
from rp2f.methods import Method
from rp2f.model.model import Model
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
            print(f"Task {number}, {counted(len(task), 'class')}:")
            print(f"{'train':>9} {split:>10}  class")
            for name in task:
                print(f"{trained[name]:>9,} {scored[name]:>10,}  {name}")
        if before.tasks:
            print(*_news(data, before), sep="\n")
        sys.stdout.flush()
    ledger, classes = data.catalogue.ledger, data.catalogue.classes
    kept = ledger.labels[ledger.kept & ledger.scorable(bool(data.options.validation))].unique()
    note(*data.reader.notes())
    keeps = parent and parent.by_statistics
    unmeasured(data, {classes[label] for label in kept.tolist() if keeps})


def _news(data: TaskData, before: Catalogue) -> Iterator[str]:
    taught = data.intake.take(data.intake.rows.uses > Use.TEST)
    was, images = before.ledger.labels_of(taught.rows.keys), taught.images
    moved = are_relabelled(images, before)
    if taught.known:
        yield f"Passed over {counted(taught.known, 'photo')} that the model already knows."
    if not len(images):
        yield "There is nothing new to learn."
    if new := {name: count for name, count in images.take(~moved).counts().items() if count}:
        listed = some([f"{count:,} of {name!r}" for name, count in new.items()])
        held = int(
            (~moved & ~torch.isin(taught.rows.keys, data.catalogue.ledger.seen[:, PIXELS])).sum()
        )
        outcome = f" {held:,} of them {'is' if held == 1 else 'are'} held out." if held else ""
        yield f"{counted(sum(new.values()), 'new photo')}: {listed}.{outcome}"
    if moves := Counter(zip(was[moved].tolist(), images.labels[moved].tolist(), strict=True)):
        listed = some(
            [
                f"{count:,} from {before.classes[old]!r} to {images.classes[new]!r}"
                for (old, new), count in moves.most_common()
            ]
        )
        yield f"{counted(moves.total(), 'correction')}: {listed}."
    if gone := [repr(name) for name in before.classes if name not in data.catalogue]:
        yield f"No photo is left of {some(gone)}, so the model no longer has that."


def start(
    record: Record, data: TaskData, process: Process, folder: RunFolder, continues: bool
) -> None:
    copies = f"{process.processes} x " if process.processes > 1 else ""
    taught = f"{len(data.train):,} training images, " * ("ckpt_path" not in record.config)
    print(
        f"{record.method} on {data.dataset}: {sum(map(len, data.tasks))} classes in "
        f"{counted(data.lessons, data.noun)}, {taught}"
        f"seed {record.seed}, on {copies}{process.device.type}"
    )
    if continues:
        place = (
            "the stream" if record.scenario == "blurry" else f"from {data.noun} {record.learnt + 1}"
        )
        print(f"Continuing {place} in {folder.path}")
    elif folder.config.exists():
        print(f"Starting from the beginning, as {folder.checkpoint} does not exist")
    else:
        print(f"Starting a run in {folder.path}")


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
    print(f"\n{scores}\n\n{ending}")
    print(f"Results:    {folder.results}\nCheckpoint: {folder.checkpoint}")
    if folder.tensorboard.exists():
        print(f"Curves:     tensorboard --logdir {folder.tensorboard}")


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
        print(
            f"On this CPU the run will take many hours: roughly {hours:.0f} for the training steps "
            f"alone. Use a GPU, or try {instead}.",
            file=sys.stderr,
        )
