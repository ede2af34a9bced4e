"""The figures of MUC's supplement (Liu et al., 2020), for whichever runs have their data."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np
from matplotlib.figure import Figure

from rp2f.reports import canvas
from rp2f.reports.canvas import SPREAD, Curve
from rp2f.reports.grouping import Protocol, Variant
from rp2f.results.metrics import forgetting_ratio, mean
from rp2f.results.record import SOFT_LABELS, STABILITY, STABILITY_EDGES, Record


def figures(protocol: Protocol) -> Iterator[tuple[str, str, Figure]]:
    """Yield each figure's kind and caption, and the figure."""
    variants, stepwise = protocol.variants, protocol.stepwise
    curves = partial(canvas.curves, stepwise, xlabel="Tasks learnt")
    if stepwise:
        figure = curves(_old_tasks, _new_task, ylabel="Class-IL accuracy (%)")
        figure.axes[0].set_title("Old tasks")
        figure.axes[1].set_title("New task")
        caption = f"Class-IL accuracy on all earlier tasks and on the newest; {SPREAD}."
        yield "class_il-old-new", caption, figure
    joints = [protocol.joint_matrix(run) for each in stepwise for run in each.runs]
    if len(stepwise) > 1 and all(len(joint) > 1 for joint in joints):
        figure = curves(partial(_forgetting_ratios, protocol), ylabel="Forgetting ratio")
        caption = f"0 is joint training on the tasks so far, and -1 is chance; {SPREAD}."
        yield "forgetting-ratio", caption, figure
    bins = len(STABILITY_EDGES) - 1
    if measured := [each for each in variants if _values_per_task(each, STABILITY) == bins]:
        caption = "The extractor's weights by stability factor, on each task; mean over seeds."
        yield "stability", caption, _stability(measured)
    if measured := [each for each in variants if _values_per_task(each, SOFT_LABELS)]:
        caption = f"How far each side classifier's soft labels are from the main one's; {SPREAD}."
        yield "soft-labels", caption, _soft_labels(measured)
    if len(variants) > 1:
        yield "cost", f"Stored numbers and training time; {SPREAD}.", _cost(variants)


def _old_tasks(run: Record) -> Curve:
    """Yield the accuracy on the earlier tasks, weighted by their images, or else their classes."""
    for row, images in zip(run.matrices["class_il"], run.scored, strict=True):
        weights = images or [len(task) for task in run.tasks]
        yield len(row), mean(row[:-1], weights[: len(row) - 1])


def _new_task(run: Record) -> Curve:
    return [(len(row), row[-1]) for row in run.matrices["class_il"]]


def _forgetting_ratios(protocol: Protocol, run: Record) -> Curve:
    for row, joint in zip(run.matrices["class_il"], protocol.joint_matrix(run), strict=False):
        yield len(row), forgetting_ratio(row, joint, len({*chain(*run.tasks[: len(row)])}))


def _stability(variants: Sequence[Variant]) -> Figure:
    figure, panels = canvas.panels(variants, "Stability factor", "Weights (thousands)")
    colours = canvas.task_colours(figure, len(variants[0].runs[0].tasks))
    for axes, variant in panels:
        for task in sorted(variant.runs[0].analyses[STABILITY], key=int):
            counts = np.mean([run.analyses[STABILITY][task] for run in variant.runs], axis=0)
            axes.stairs(counts / 1000, STABILITY_EDGES, color=colours[int(task) - 1])
    return figure


def _soft_labels(variants: Sequence[Variant]) -> Figure:
    figure, panels = canvas.panels(variants, "Task", "L1 distance")
    lines = {}
    for axes, variant in panels:
        runs = [run.analyses[SOFT_LABELS] for run in variant.runs]
        for side in range(_values_per_task(variant, SOFT_LABELS)):
            curves = [[(int(task), run[task][side]) for task in run] for run in runs]
            lines[f"Side {side + 1}"] = canvas.line(axes, side, curves)
    figure.axes[0].set_ylim(bottom=0)
    figure.legend(lines.values(), lines, loc="outside right upper")
    return figure


def _cost(variants: Sequence[Variant]) -> Figure:
    labels = [canvas.wrapped(variant.label) for variant in variants]
    row_height = 0.1 + 0.13 * max(label.count("\n") + 1 for label in labels)
    figure = Figure(figsize=(7, 0.7 + row_height * len(labels)), layout="constrained")
    millions = [[run.stored_numbers / 1e6 for run in each.runs] for each in variants]
    minutes = [[run.seconds / 60 for run in each.runs] for each in variants]
    costs = {"Stored numbers (millions)": millions, "Training time (minutes)": minutes}
    for axes, name in zip(figure.subplots(1, 2, sharey=True), costs, strict=True):
        means, sds = zip(*map(canvas.mean_and_sd, costs[name]), strict=True)
        axes.barh(range(len(labels)), means, xerr=sds, height=0.6, color=canvas.COLOURS[0])
        axes.grid(axis="x", alpha=0.25)
        axes.set(xlabel=name, axisbelow=True)
    figure.axes[0].set_yticks(range(len(labels)), labels)
    figure.axes[0].invert_yaxis()
    return figure


def _values_per_task(variant: Variant, analysis: str) -> int:
    """Return how many values an analysis has for each task, or 0 if the runs do not agree."""
    runs = [run.analyses.get(analysis, {}) for run in variant.runs]
    lengths = {len(values) for run in runs for values in run.values()}
    same_tasks = all(run.keys() == runs[0].keys() for run in runs)
    return lengths.pop() if same_tasks and len(lengths) == 1 else 0
