"""A run's results as text for the terminal."""

from collections.abc import Iterator, Sequence
from typing import Any

from rp2f.errors import counted
from rp2f.results.metrics import Matrix, interval
from rp2f.results.record import EVALUATIONS, MEASURE_TITLES, MEASURES, TOP5, Record

_MAX_TASKS_IN_MATRIX = 20
_BATCH_WARNING = ", WITH TEST-BATCH STATISTICS: predictions depend on the rest of the batch"


def summary(record: Record) -> str:
    """Return the accuracy matrices and their scores, as a benchmark reports them."""
    if record.scenario != "classes":
        return "\n".join(_domains_or_stream(record))
    blocks = []
    for key, title in EVALUATIONS.items():
        heading = f"{title} accuracy (%) on the {record.scored_noun}s"
        if key == "class_il" and record.scored[-1] is None:
            heading += ", with ACC as a mean over tasks, as their images were not counted"
        if record.batch_statistics:
            heading += _BATCH_WARNING
        more = ["average", "forgetting", TOP5] if record.learnt > 1 else []
        scores = f"{_acc_and_bwt(record, key)}   {_measures(record, key, more)}".strip()
        blocks.append("\n".join([heading, *_matrix_lines(record.matrices[key]), scores]))
    return "\n\n".join([*blocks, *_other_readouts(record)])


def user_data_summary(record: Record) -> str:
    """Return the accuracy among all classes, for a user's own images."""
    matrix, text = record.matrices["class_il"], accuracy(record)
    if not record.change:
        if record.batch_statistics:
            text += _BATCH_WARNING
        if 1 < len(matrix) <= _MAX_TASKS_IN_MATRIX and all(None not in row for row in matrix):
            heading = "Accuracy (%) among all classes so far"
            text = "\n".join([heading, *_matrix_lines(matrix), "", text])
    elif record.change["all"]["images"]:
        classes = sum(map(len, record.tasks))
        heading = f"Accuracy among all {classes:,} classes, on {record.scored_noun}s"
        text = f"{heading}\n{change_table(record.change)}"
    if record.held_out == "photos":
        text += "\nHeld-out photos from the same series as learnt ones flatter this model."
    return "\n\n".join([text, *_other_readouts(record)])


def accuracy(record: Record) -> str:
    """Return a sentence on the latest accuracy among all classes."""
    percent, images = record.accuracy()
    if percent is None:
        problem = "Its accuracy is not measured, as it has no held-out photos."
        return f"The model has {record.classes:,} classes. {problem}"
    line = f"Accuracy among all {record.classes:,} classes: {percent:.1f}%"
    if images:
        line += f" of {counted(images, record.scored_noun)} ({_interval(percent, images)})"
    if record.left_out:
        unknown = f"{counted(record.left_out, 'photo')} of classes that the model lacks"
        line += f", or {record.accuracy_on_all():.1f}% with the {unknown}"
    return line


def change_table(change: dict[str, Any]) -> str:
    """Return a table of the accuracy before and after an update."""
    everything, old = change["all"], change["old"]
    bounds = _interval(everything["after"], everything["images"])
    lines = [f"{'before':>9}{'after':>8}{'images':>8}"]
    lines.append(_change_row(everything | {"before": old["before"]}, f"all classes ({bounds})"))
    if old["images"] != everything["images"]:
        scored = [part for part in ("old", "new") if change[part]["images"]]
        lines += [_change_row(change[part], f"{part} classes") for part in scored]
    if not old["images"]:
        lines.append("The old classes were not measured, as none of their held-out photos is left.")
    elif lost := change["lost"]:
        lines.append("Old classes that lost most")
        lines += [_change_row(c, f"{c['class']}, mostly to {c['mostly_to']}") for c in lost]
    else:
        lines.append("No old class lost more than one photo.")
    if estimated := change["estimated"]:
        lines.append(
            f"For {counted(estimated, 'image')}, the score used features from before the encoder "
            "trained. Those cannot show what it forgot."
        )
    return "\n".join(lines)


def headlines(record: Record, readout: str = "") -> str:
    """Return Task-IL's and Class-IL's ACC and BWT on one line."""
    return " | ".join(
        f"{EVALUATIONS[key]} {_acc_and_bwt(record, key, readout)}" for key in EVALUATIONS
    )


def _domains_or_stream(record: Record) -> Iterator[str]:
    yield f"Accuracy (%) on the {record.scored_noun}s"
    if record.domains:
        yield f"Domains: {', '.join(f'{n} {name}' for n, name in enumerate(record.domains, 1))}"
        yield from _matrix_lines(record.matrices["class_il"], "domain")
    for name in record.readouts:
        scores = _measures(record, "class_il", MEASURES[record.scenario], name)
        yield f"{scores}   with the {name} read-out"


def _other_readouts(record: Record) -> Iterator[str]:
    for name in [*record.readouts][1:]:
        heading = f"With the {name} read-out, in place of the {record.readout} one"
        yield f"{heading}\n{headlines(record, name)}"


def _measures(record: Record, key: str, names: Sequence[str], readout: str = "") -> str:
    values = record.measures(key, readout)
    return "   ".join(
        f"{MEASURE_TITLES[n]} {values[n]:.2f}" for n in names if values.get(n) is not None
    )


def _acc_and_bwt(record: Record, key: str, readout: str = "") -> str:
    values = record.measures(key, readout)
    return f"ACC {_number(values['acc'], '.2f')}   BWT {_number(values['bwt'], '+.2f')}"


def _matrix_lines(matrix: Matrix, noun: str = "task") -> Iterator[str]:
    numbers = range(1, len(matrix[-1]) + 1)
    yield f"on {noun}".rjust(len(noun) + 10) + "".join(f"{number:>6}" for number in numbers)
    for row in matrix:
        yield f"after {noun} {len(row):>3}" + "".join(f"{_number(cell, '.1f'):>6}" for cell in row)


def _change_row(scores: dict[str, Any], name: str) -> str:
    cells = ("" if scores.get(k) is None else f"{scores[k]:.1f}%" for k in ("before", "after"))
    return "{:>9}{:>8}{:>8,}  {}".format(*cells, scores["images"], name)


def _interval(percent: float | None, images: int) -> str:
    ends = interval(percent, images)
    return f"95% interval {ends[0]:.1f} to {ends[1]:.1f}" if ends else ""


def _number(value: float | None, style: str) -> str:
    return "n/a" if value is None else format(value, style)
