"""A record as text for the terminal."""

from rp2f.results.record import SETTINGS, Record
from rp2f.results.scores import Matrix, bwt


def summary(record: Record) -> str:
    """Both accuracy matrices, each with its ACC and BWT."""
    blocks = []
    for key, title in SETTINGS.items():
        matrix = record.matrices[key]
        heading = f"{title} accuracy (%) on the {record.split} images"
        if key == "class_il" and record.scored[-1] is None:
            heading += ", with ACC as rp2f 0.1 had it: a mean over tasks"
        if record.batch_statistics:
            heading += ", WITH TEST-BATCH STATISTICS: predictions depend on the rest of the batch"
        blocks.append("\n".join([heading, *_rows(matrix), headline(record, key)]))
    for name in [*record.readouts][1:]:
        both = (f"{title} {headline(record, key, name)}" for key, title in SETTINGS.items())
        blocks.append(
            f"With the {name} read-out, in place of the {record.readout} one\n{' | '.join(both)}"
        )
    return "\n\n".join(blocks)


def headline(record: Record, key: str, readout: str = "") -> str:
    change = bwt(record.readouts[readout or record.readout][key])
    return f"ACC {_number(record.acc(key, readout=readout), '.2f')}   BWT {_number(change, '+.2f')}"


def _rows(matrix: Matrix) -> list[str]:
    header = f"{'on task':>14}" + "".join(f"{task + 1:>6}" for task in range(len(matrix[-1])))
    return [header] + [
        f"after task {len(row):>3}" + "".join(f"{_number(cell, '.1f'):>6}" for cell in row)
        for row in matrix
    ]


def _number(value: float | None, style: str) -> str:
    return "n/a" if value is None else format(value, style)
