"""The analyses of MUC's supplement (Liu et al., 2020), for whichever runs have their data."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
from matplotlib.figure import Figure

from rp2f.reports import canvas
from rp2f.reports.grouping import Protocol, Variant
from rp2f.results.metrics import forgetting_ratio, old_and_new
from rp2f.results.record import SOFT_LABELS, STABILITY, STABILITY_EDGES, Record

Measured = tuple[Variant, list[int], np.ndarray]  # with its tasks, and [seeds, tasks, values]
_SPREAD = "mean and sample standard deviation over seeds"


def figures(protocol: Protocol) -> Iterator[tuple[str, str, Figure]]:
    """Each figure, after its kind and its caption."""
    if stepwise := protocol.stepwise:
        caption = f"Class-IL accuracy on all earlier tasks and on the newest; {_SPREAD}."
        yield "class_il-old-new", caption, old_against_new(stepwise)
    joints = [protocol.joint_matrix(run) or [] for each in stepwise for run in each.runs]
    if len(stepwise) > 1 and all(len(joint) > 1 for joint in joints):
        caption = f"0 is joint training on the tasks so far, and -1 is chance; {_SPREAD}."
        yield "forgetting-ratio", caption, forgetting(protocol)
    if measured := _measured(protocol.variants, STABILITY, len(STABILITY_EDGES) - 1):
        caption = "The extractor's weights by stability factor, on each task; mean over seeds."
        yield "stability", caption, stability(measured)
    if measured := _measured(protocol.variants, SOFT_LABELS):
        caption = f"How far each side classifier's soft labels are from the main one's; {_SPREAD}."
        yield "soft-labels", caption, soft_labels(measured)
    if len(protocol.variants) > 1:
        yield "cost", f"Stored numbers and training time; {_SPREAD}.", cost(protocol.variants)


def old_against_new(variants: Sequence[Variant]) -> Figure:
    old, new = [], []
    for variant in variants:
        sizes = [len(task) for task in variant.runs[0].tasks]
        rows = [
            [
                old_and_new(row, images or sizes)
                for row, images in zip(run.matrices["class_il"], run.scored, strict=True)
            ]
            for run in variant.runs
        ]
        values, tasks = np.array(rows, dtype=float), range(1, len(sizes) + 1)
        old.append((variant.label, tasks, values[..., 0]))
        new.append((variant.label, tasks, values[..., 1]))
    figure, (left, right) = canvas.curves(old, new)
    left.set(title="Old tasks", xlabel="Tasks learnt", ylabel="Class-IL accuracy (%)")
    right.set(title="New task", xlabel="Tasks learnt")
    left.sharex(right)
    return figure


def forgetting(protocol: Protocol) -> Figure:
    def ratios(run: Record) -> list[float | None]:
        classes = [len({*chain(*run.tasks[:stop])}) for stop in tasks]
        joint = protocol.joint_matrix(run) or []
        return [*map(forgetting_ratio, run.matrices["class_il"], joint, classes)]

    tasks = range(1, len(protocol.variants[0].runs[0].tasks) + 1)
    curves = [
        (each.label, tasks, np.array([*map(ratios, each.runs)], dtype=float))
        for each in protocol.stepwise
    ]
    figure, (axes,) = canvas.curves(curves)
    axes.set(xlabel="Tasks learnt", ylabel="Forgetting ratio")
    return figure


def stability(measured: Sequence[Measured]) -> Figure:
    figure, panels = canvas.panels([variant for variant, _, _ in measured], height=2.0)
    colours = canvas.task_colours(figure, panels, len(measured[0][0].runs[0].tasks))
    for axes, (_, tasks, counts) in zip(panels, measured, strict=True):
        for task, mean in zip(tasks, counts.mean(axis=0), strict=True):
            axes.stairs(mean / 1000, STABILITY_EDGES, color=colours[task - 1])
    figure.supxlabel("Stability factor")
    figure.supylabel("Weights (thousands)")
    return figure


def soft_labels(measured: Sequence[Measured]) -> Figure:
    figure, panels = canvas.panels([variant for variant, _, _ in measured], height=2.0)
    lines = {}
    for axes, (_, tasks, distances) in zip(panels, measured, strict=True):
        for side in range(distances.shape[2]):
            lines[f"Side {side + 1}"] = canvas.line(axes, side, tasks, distances[..., side])
    panels[0].set_ylim(bottom=0)
    figure.legend(lines.values(), lines, loc="outside right upper")
    figure.supxlabel("Task")
    figure.supylabel("L1 distance")
    return figure


def cost(variants: Sequence[Variant]) -> Figure:
    labels = [canvas.wrapped(variant.label) for variant in variants]
    row = 0.1 + 0.13 * max(label.count("\n") + 1 for label in labels)
    figure = Figure(figsize=(7, 0.7 + row * len(labels)), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    for axes, values in (
        (left, [[run.stored_numbers / 1e6 for run in each.runs] for each in variants]),
        (right, [[run.seconds / 60 for run in each.runs] for each in variants]),
    ):
        mean, sd = zip(*(canvas.spread(np.array(each)) for each in values), strict=True)
        axes.barh(range(len(labels)), mean, xerr=sd, height=0.6, color=canvas.COLOURS[0])
        axes.grid(axis="x", alpha=0.25)
        axes.set_axisbelow(True)
    left.set_yticks(range(len(labels)), labels)
    left.invert_yaxis()
    left.set_xlabel("Stored numbers (millions)")
    right.set_xlabel("Training time (minutes)")
    return figure


def _measured(variants: Sequence[Variant], name: str, width: int | None = None) -> list[Measured]:
    """The variants whose runs all hold this analysis in one shape."""
    found = []
    for variant in variants:
        runs = [run.analyses.get(name, {}) for run in variant.runs]
        widths = {len(values) for run in runs for values in run.values()}
        alike = len({frozenset(run) for run in runs}) == len(widths) == 1
        if alike and 0 not in widths and (width is None or width in widths):
            tasks = sorted(runs[0], key=int)
            values = np.array([[run[task] for task in tasks] for run in runs], dtype=float)
            found.append((variant, [int(task) for task in tasks], values))
    return found
