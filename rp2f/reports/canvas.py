"""The layouts and styles that a report's figures share."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from rp2f.reports.grouping import Variant

Curve = tuple[str, Sequence[int], np.ndarray]  # a label, x, and [seeds, points] values

# Okabe and Ito's colours for colour-blind readers, without their yellow.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "os^Dv"
_DASHES = ("-", "--", ":", "-.")


def curves(*plots: Sequence[Curve]) -> tuple[Figure, list[Axes]]:
    """Lines with a band over seeds. Several plots share their labels, legend and scales."""
    labels = [wrapped(label) for label, _, _ in plots[0]]
    legend_height = sum(0.13 * label.count("\n") + 0.17 for label in labels)
    size = (5.2 if len(plots) == 1 else 7, max(2.8, legend_height + 0.3))
    figure = Figure(figsize=size, layout="constrained")
    every_axes = list(figure.subplots(1, len(plots), sharey=True, squeeze=False).flat)
    for axes, plot in zip(every_axes, plots, strict=True):
        lines = [line(axes, index, x, values) for index, (_, x, values) in enumerate(plot)]
    figure.legend(lines, labels, loc="outside right upper")
    return figure, every_axes


def line(axes: Axes, index: int, x: Sequence[int], values: np.ndarray) -> Line2D:
    """The mean of [seeds, points] values, in the style that `index` picks."""
    mean, sd = spread(values)
    colour, dashes = COLOURS[index % len(COLOURS)], _DASHES[index // len(COLOURS) % 4]
    marker, every = _MARKERS[index % len(_MARKERS)], math.ceil(len(x) / 20)
    (drawn,) = axes.plot(x, mean, color=colour, linestyle=dashes, marker=marker, markevery=every)
    if len(x) > 1:
        axes.fill_between(x, mean - sd, mean + sd, color=colour, alpha=0.18, linewidth=0)
    else:
        axes.errorbar(x, mean, sd, color=colour, capsize=2)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(axis="y", alpha=0.25)
    return drawn


def task_colours(figure: Figure, beside: Sequence[Axes], tasks: int) -> np.ndarray:
    """A colour for each task, explained by a bar."""
    colours = colormaps["plasma"](np.linspace(0, 0.85, tasks))
    scale = ScalarMappable(BoundaryNorm(np.arange(tasks + 1) + 0.5, tasks), ListedColormap(colours))
    figure.colorbar(
        scale, ax=beside, label="Task", ticks=MaxNLocator(integer=True)
    ).minorticks_off()
    return colours


def panels(variants: Sequence[Variant], height: float) -> tuple[Figure, list[Axes]]:
    """One panel for each variant, all on the same scales."""
    count = len(variants)
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(1 + 2 * columns, 0.3 + height * rows), layout="constrained")
    every_axes = list(figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).flat)
    for index, (axes, variant) in enumerate(zip(every_axes, variants, strict=False)):
        axes.set_title(wrapped(variant.label))
        axes.tick_params(labelbottom=index + columns >= count)
    for axes in every_axes[count:]:
        axes.remove()
    return figure, every_axes[:count]


def spread(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and sample standard deviation over the first axis. One seed has no deviation."""
    mean = values.mean(axis=0)
    return mean, values.std(axis=0, ddof=1) if len(values) > 1 else np.full_like(mean, np.nan)


def wrapped(label: str) -> str:
    return textwrap.fill(label, 30, max_lines=5, placeholder="…")
