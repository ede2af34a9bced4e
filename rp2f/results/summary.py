"""A record as text for the terminal."""

from collections.abc import Iterator, Sequence
from typing import Any

from rp2f.errors import counted
from rp2f.results.metrics import Matrix, bwt, interval
from rp2f.results.record import MEASURES, SETTINGS, TITLES, TOP5, Record

_MOST_TASKS = 20
_MARK = ", WITH TEST-BATCH STATISTICS: predictions depend on the rest of the batch"
_UNMEASURED = "Its accuracy is not measured, as it has no held-out photos."


def summary(record: Record) -> str:
    """Both accuracy matrices, each with its ACC and BWT."""
    if record.scenario != "classes":
        return _of_one_task(record)
    blocks = []
    for key, title in SETTINGS.items():
        matrix = record.matrices[key]
        heading = f"{title} accuracy (%) on the {record.scored_noun}s"
        if key == "class_il" and record.scored[-1] is None:
            heading += ", with ACC as a mean over tasks, as their images were not counted"
        if record.batch_statistics:
            heading += _MARK
        more = (
            _listed(record, key, "", ["average", "forgetting", TOP5]) if record.learnt > 1 else ""
        )
        blocks.append(
            "\n".join([heading, *_rows(matrix), f"{_headline(record, key)}   {more}".strip()])
        )
    return "\n\n".join([*blocks, *_other_readouts(record)])


def _of_one_task(record: Record) -> str:
    lines = [f"Accuracy (%) on the {record.scored_noun}s"]
    if record.domains:
        lines += [f"Domains: {', '.join(f'{n} {own}' for n, own in enumerate(record.domains, 1))}"]
        lines += _rows(record.matrices["class_il"], "domain")
    for name in record.readouts:
        scores = _listed(record, "class_il", name, MEASURES[record.scenario])
        lines.append(f"{scores}   with the {name} read-out")
    return "\n".join(lines)


def _listed(record: Record, key: str, readout: str, measures: Sequence[str]) -> str:
    found = record.measures(key, readout)
    return "   ".join(f"{TITLES[m]} {found[m]:.2f}" for m in measures if found.get(m) is not None)


def _other_readouts(record: Record) -> Iterator[str]:
    for name in [*record.readouts][1:]:
        heading = f"With the {name} read-out, in place of the {record.readout} one"
        yield f"{heading}\n{headlines(record, name)}"


def own_summary(record: Record) -> str:
    """For a user's own photos, where the choice is among all classes."""
    own = _changes(record) if record.change else _among_all(record)
    if record.held_out == "photos":
        own += "\nHeld-out photos from the same series as learnt ones flatter this model."
    return "\n\n".join([own, *_other_readouts(record)])


def _among_all(record: Record) -> str:
    matrix, line = record.matrices["class_il"], accuracy(record)
    if record.batch_statistics:
        line += _MARK
    if 1 < len(matrix) <= _MOST_TASKS and all(None not in row for row in matrix):
        return "\n".join(["Accuracy (%) among all classes so far", *_rows(matrix), "", line])
    return line


def accuracy(record: Record) -> str:
    share, images = record.accuracy()
    classes = record.classes
    if share is None:
        return f"The model has {classes:,} classes. {_UNMEASURED}"
    line = f"Accuracy among all {classes:,} classes: {share:.1f}%"
    if images:
        line += f" of {counted(images, record.scored_noun)} ({interval_text(share, images)})"
    if record.left_out:
        line += (
            f", or {record.accuracy_on_all():.1f}% with the {counted(record.left_out, 'photo')} "
            "of classes that the model lacks"
        )
    return line


def interval_text(share: float | None, images: int) -> str:
    ends = interval(share, images)
    return f"95% interval {ends[0]:.1f} to {ends[1]:.1f}" if ends else ""


def _changes(record: Record) -> str:
    assert record.change
    if not record.change["all"]["images"]:
        return accuracy(record)
    heading = (
        f"Accuracy among all {sum(map(len, record.tasks)):,} classes, on {record.scored_noun}s"
    )
    return f"{heading}\n{change_table(record.change)}"


def change_table(change: dict[str, Any]) -> str:
    """Lay out the accuracy before and after an update."""
    everything, old, new = (change[key] for key in ("all", "old", "new"))
    reach = interval_text(everything["after"], everything["images"])
    lines = [
        f"{'before':>9}{'after':>8}{'images':>8}",
        _line(everything | {"before": old["before"]}, f"all classes ({reach})"),
    ]
    if old["images"] != everything["images"]:
        lines += [
            _line(own, name)
            for own, name in ((old, "old classes"), (new, "new classes"))
            if own["images"]
        ]
    if not old["images"]:
        lines.append("The old classes were not measured, as none of their held-out photos is left.")
    elif lost := change["lost"]:
        lines.append("Old classes that lost most")
        lines += [_line(own, f"{own['class']}, mostly to {own['mostly_to']}") for own in lost]
    else:
        lines.append("No old class lost more than one photo.")
    if estimated := change["estimated"]:
        lines.append(
            f"Of {estimated:,} images only the features are left, from before the encoder trained. "
            "They cannot show what it forgot."
        )
    return "\n".join(lines)


def _line(scores: dict[str, Any], name: str) -> str:
    before, after = (scores.get(key) for key in ("before", "after"))
    shares = ("" if share is None else f"{share:.1f}%" for share in (before, after))
    return "{:>9}{:>8}{:>8,}  {}".format(*shares, scores["images"], name)


def headlines(record: Record, readout: str = "") -> str:
    """Return ACC and BWT in both settings, on one line."""
    return " | ".join(
        f"{title} {_headline(record, key, readout)}" for key, title in SETTINGS.items()
    )


def _headline(record: Record, key: str, readout: str = "") -> str:
    change = bwt(record.readouts[readout or record.readout][key])
    return f"ACC {_number(record.acc(key, readout=readout), '.2f')}   BWT {_number(change, '+.2f')}"


def _rows(matrix: Matrix, noun: str = "task") -> list[str]:
    header = f"on {noun}".rjust(len(noun) + 10) + "".join(
        f"{task + 1:>6}" for task in range(len(matrix[-1]))
    )
    return [header] + [
        f"after {noun} {len(row):>3}" + "".join(f"{_number(cell, '.1f'):>6}" for cell in row)
        for row in matrix
    ]


def _number(value: float | None, style: str) -> str:
    return "n/a" if value is None else format(value, style)
