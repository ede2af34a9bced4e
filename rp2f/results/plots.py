"""Records as figures."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rp2f.results.scores import Matrix

_MOST_LABELLED_TASKS = 12


def matrix_figure(matrix: Matrix, title: str) -> Figure:
    """An accuracy matrix as a heat map."""
    tasks = len(matrix[-1])
    first = len(matrix[0])
    cells = np.full((tasks - first + 1, tasks), np.nan)
    for row in matrix:
        cells[len(row) - first, : len(row)] = np.array(row, dtype=float)

    figure = Figure(figsize=(5.6, 4.6))
    axes = figure.subplots()
    extent = (0.5, tasks + 0.5, tasks + 0.5, first - 0.5)
    picture = axes.imshow(cells, vmin=0, vmax=100, cmap="viridis", extent=extent)
    figure.colorbar(picture, label="Accuracy (%)")
    axes.set(title=title, xlabel="Scored on task", ylabel="After learning task")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if tasks <= _MOST_LABELLED_TASKS:
        for (y, x), cell in np.ndenumerate(cells):
            if not np.isnan(cell):
                colour = "black" if cell > 55 else "white"
                axes.text(x + 1, y + first, f"{cell:.0f}", ha="center", va="center", color=colour)
    return figure
