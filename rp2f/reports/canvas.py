"""The layouts and styles that a report's figures share."""

import math
import textwrap
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from rp2f.reports.grouping import Variant
from rp2f.results.record import Record

Curve = Iterable[tuple[int, float | None]]  # one run's (x, y) points

SPREAD = "mean and sample standard deviation over seeds"
# Okabe and Ito's colours for colour-blind readers, without their yellow.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "os^Dv"
_DASHES = ("-", "--", ":", "-.")


def curves(variants: Sequence[Variant], *plots: Callable[[Record], Curve], **labels: str) -> Figure:
    """Draw plots side by side, with a line for each variant. Each function gives a run's curve."""
    names = [wrapped(variant.label) for variant in variants]
    legend_height = sum(0.13 * name.count("\n") + 0.17 for name in names)
    size = (5.2 if len(plots) == 1 else 7, max(2.8, legend_height + 0.3))
    figure = Figure(figsize=size, layout="constrained")
    figure.subplots(1, len(plots), sharex=True, sharey=True, subplot_kw=labels)
    for axes, curve in zip(figure.axes, plots, strict=True):
        lines = [line(axes, style, map(curve, each.runs)) for style, each in enumerate(variants)]
        axes.label_outer()
    figure.legend(lines, names, loc="outside right upper")
    return figure


def line(axes: Axes, style: int, runs: Iterable[Curve]) -> Line2D:
    """Draw the mean of the runs' curves at the first one's x, with a band of one deviation."""
    arrays = [np.array(sorted(curve), dtype=float).T for curve in runs]
    x = arrays[0][0]
    mean, sd = mean_and_sd([np.interp(x, *array) for array in arrays])
    colour, dashes = COLOURS[style % len(COLOURS)], _DASHES[style // len(COLOURS) % 4]
    marker, every = _MARKERS[style % len(_MARKERS)], math.ceil(len(x) / 20)
    (drawn,) = axes.plot(x, mean, color=colour, linestyle=dashes, marker=marker, markevery=every)
    if len(x) > 1:
        axes.fill_between(x, mean - sd, mean + sd, color=colour, alpha=0.18, linewidth=0)
    else:
        axes.errorbar(x, mean, sd, color=colour, capsize=2)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(axis="y", alpha=0.25)
    return drawn


def panels(
    variants: Sequence[Variant], xlabel: str, ylabel: str, height: float = 2.0
) -> tuple[Figure, list[tuple[Axes, Variant]]]:
    """Return a figure with one panel for each variant, all on the same scales."""
    count = len(variants)
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(1 + 2 * columns, 0.3 + height * rows), layout="constrained")
    figure.subplots(rows, columns, sharex=True, sharey=True)
    for axes in figure.axes[count:]:
        axes.remove()
    for index, axes in enumerate(figure.axes):
        axes.set_title(wrapped(variants[index].label))
        axes.tick_params(labelbottom=index + columns >= count)
    figure.supxlabel(xlabel)
    figure.supylabel(ylabel)
    return figure, list(zip(figure.axes, variants, strict=True))


def task_colours(figure: Figure, tasks: int) -> np.ndarray:
    """Return a colour for each task, and add a colour bar for them to the figure."""
    colours = colormaps["plasma"](np.linspace(0, 0.85, tasks))
    scale = ScalarMappable(BoundaryNorm(np.arange(tasks + 1) + 0.5, tasks), ListedColormap(colours))
    bar = figure.colorbar(scale, ax=figure.axes, label="Task", ticks=MaxNLocator(integer=True))
    bar.minorticks_off()
    return colours


def mean_and_sd(runs: Sequence[np.ndarray | float | None]) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and sample standard deviation over runs. The latter is NaN for one run."""
    values = np.array(runs, dtype=float)
    mean = values.mean(axis=0)
    return mean, values.std(axis=0, ddof=1) if len(values) > 1 else np.full_like(mean, np.nan)


def wrapped(label: str) -> str:
    return textwrap.fill(label, 30, max_lines=5, placeholder="…")
