"""What a user is told about the data before any work on it."""

import sys
from collections.abc import Sequence

from rp2f.data.module import TaskData
from rp2f.data.reader import Reader
from rp2f.errors import counted, some
from rp2f.methods import Method
from rp2f.training.progress import hours_on_cpu


def announce_data(data: TaskData, known_tasks: int) -> None:
    """A user's own classes with their image counts, task by task, and what was left out."""
    if data.dataset == "folders":
        trained, split = data.train.counts(), "validation" if data.validation else "test"
        for task, scored in list(enumerate(data.scored_sets, start=1))[known_tasks:]:
            print(f"Task {task}, {counted(len(scored.classes), 'class')}:")
            print(f"{'train':>9} {split:>10}  class")
            for name, count in scored.counts().items():
                print(f"{trained[name]:>9,} {count:>10,}  {name}")
        sys.stdout.flush()
    announce_gaps(data)


def announce_gaps(data: TaskData) -> None:
    tell_notes(data.reader)
    missing = [repr(n) for task in data.scored_sets for n, c in task.counts().items() if not c]
    if missing:
        note(f"Not measured, for lack of test images: {some(missing)}.")


def tell_notes(reader: Reader) -> None:
    for text in reader.notes():
        note(text)


def note(text: str) -> None:
    print(f"Note: {text}", file=sys.stderr)


def warn_if_slow(method: Method, data: TaskData, lessons: Sequence[range], epochs: int) -> None:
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
