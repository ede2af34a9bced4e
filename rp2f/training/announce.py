"""What a user is told around a run: of its data, its start and its end."""

import sys
from collections.abc import Sequence

from rp2f.data.module import Process, TaskData
from rp2f.data.reader import Reader
from rp2f.errors import counted, note, some
from rp2f.methods import Method
from rp2f.results.record import Record
from rp2f.results.tables import summary
from rp2f.training.folder import RunFolder
from rp2f.training.progress import duration, hours_on_cpu


def images(data: TaskData, known_tasks: int) -> None:
    """A user's own classes with their image counts, task by task, and what was left out."""
    if data.dataset == "folders":
        trained, split = data.train.counts(), "validation" if data.options.validation else "test"
        for task, scored in list(enumerate(data.scored_sets, start=1))[known_tasks:]:
            print(f"Task {task}, {counted(len(scored.classes), 'class')}:")
            print(f"{'train':>9} {split:>10}  class")
            for name, count in scored.counts().items():
                print(f"{trained[name]:>9,} {count:>10,}  {name}")
        sys.stdout.flush()
    gaps(data)


def start(
    record: Record, data: TaskData, process: Process, folder: RunFolder, continues: bool
) -> None:
    copies = f"{process.processes} x " if process.processes > 1 else ""
    print(
        f"{record.method} on {data.dataset}: {sum(map(len, data.tasks))} classes in "
        f"{counted(len(data.tasks), 'task')}, {len(data.train):,} training images, "
        f"seed {record.seed}, on {copies}{process.device.type}"
    )
    if continues:
        print(f"Continuing from task {record.learnt + 1} in {folder.path}")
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
    print(f"\n{summary(record)}\n\n{ending}")
    print(f"Results:    {folder.results}\nCheckpoint: {folder.checkpoint}")
    if folder.tensorboard.exists():
        print(f"Curves:     tensorboard --logdir {folder.tensorboard}")


def gaps(data: TaskData) -> None:
    note(*data.reader.notes())
    missing = [repr(n) for task in data.scored_sets for n, c in task.counts().items() if not c]
    if missing:
        note(f"Not measured, for lack of test images: {some(missing)}.")


def lost(reader: Reader) -> None:
    if reader.lost:
        files = counted(len(reader.lost), "file")
        note(f"Skipped {files} that went missing or changed meanwhile: {some(reader.lost)}.")


def if_slow(method: Method, data: TaskData, lessons: Sequence[range], epochs: int) -> None:
    images = epochs * sum(data.image_count(t) for t in lessons if method.trains_extractor(t[0]))
    if images and (hours := hours_on_cpu(method.extractor, data.train.size, images)):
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
