"""An accuracy matrix as a heat map."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from rp2f.results.metrics import Matrix

_MAX_LABELLED_TASKS = 12


def matrix_figure(matrix: Matrix, title: str) -> Figure:
    figure = Figure(figsize=(5.6, 4.6))
    axes = figure.subplots()
    figure.colorbar(draw_matrix(axes, matrix), label="Accuracy (%)")
    axes.set(title=title, xlabel="Scored on task", ylabel="After learning task")
    return figure


def draw_matrix(axes: Axes, matrix: Matrix, font_size: float = 10) -> AxesImage:
    cells = as_array(matrix)
    tasks = len(cells)
    extent = (0.5, tasks + 0.5, tasks + 0.5, 0.5)
    image = axes.imshow(cells, "viridis", vmin=0, vmax=100, extent=extent, interpolation="none")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if tasks <= _MAX_LABELLED_TASKS:
        for (y, x), cell in np.ndenumerate(cells):
            if not np.isnan(cell):
                text = axes.text(x + 1, y + 1, f"{cell:.0f}", ha="center", va="center")
                text.set(color="black" if cell > 55 else "white", size=font_size, in_layout=False)
    return image


def as_array(matrix: Matrix) -> np.ndarray:
    """Return the matrix as a square array, with NaN where nothing was measured."""
    tasks = len(matrix[-1])
    cells = np.full((tasks, tasks), np.nan)
    for row in matrix:
        cells[len(row) - 1, : len(row)] = np.array(row, dtype=float)
    return cells
