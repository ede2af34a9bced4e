"""A report's figures, sized for a page that is seven inches wide."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter

from rp2f.reports import canvas, muc_figures
from rp2f.reports.canvas import SPREAD, Curve
from rp2f.reports.grouping import Protocol, Series, Variant, swept
from rp2f.results.metrics import mean_matrix
from rp2f.results.plots import as_array, draw_matrix
from rp2f.results.record import EVALUATIONS, Record

_STYLE: dict[str, Any] = {
    "text.parse_math": False,  # dollar signs in a user's names do not start a formula
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "font.size": 8,
    "axes.titlesize": 8,
    "figure.labelsize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.2,
    "lines.markersize": 3,
    "legend.frameon": False,
}
_MATRICES = {"classes": [*EVALUATIONS], "domains": ["class_il"], "blurry": []}


class Picture(NamedTuple):
    name: str
    section: str
    caption: str
    png: bytes
    pdf: bytes


def draw_all(protocols: Sequence[Protocol]) -> list[Picture]:
    """Render the figures of each protocol, and one for each swept setting."""
    pictures: dict[str, Picture] = {}
    with matplotlib.style.context(_STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout not applied")
        for section, kind, caption, figure in _all_figures(protocols):
            name = f"{_slug(section)}-{_slug(kind)}"
            name += f"-{len(pictures)}" if name in pictures else ""
            png, pdf = io.BytesIO(), io.BytesIO()
            figure.savefig(png, format="png", dpi=200)
            figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
            pictures[name] = Picture(name, section, caption, png.getvalue(), pdf.getvalue())
    return list(pictures.values())


def _all_figures(protocols: Sequence[Protocol]) -> Iterator[tuple[str, str, str, Figure]]:
    """Yield each figure's section, kind and caption, and the figure."""
    for protocol in protocols:
        title, variants = protocol.title, protocol.variants
        if streamed := [each for each in variants if _running(each.runs[0])]:
            figure = canvas.curves(streamed, _running, xlabel="Images seen", ylabel="Accuracy (%)")
            yield title, "running", f"Accuracy among the classes seen so far; {SPREAD}.", figure
        for key in _MATRICES[protocol.scenario]:
            setting = EVALUATIONS[key]
            caption = f"{setting} accuracy over the tasks learnt so far; {SPREAD}."
            yield title, f"{key}-mean", caption, mean_by_task(variants, key)
            if protocol.stepwise:
                caption = f"Each task's {setting} accuracy as later tasks arrive; mean over seeds."
                yield title, f"{key}-tasks", caption, each_task(protocol.stepwise, key)
            caption = f"The {setting} accuracy matrix; mean over seeds."
            yield title, f"{key}-matrix", caption, matrices(variants, key)
        if measured := [*filter(_has_singular_values, variants)]:
            caption = f"The final features' singular values, as shares of the largest; {SPREAD}."
            yield title, "singular-values", caption, singular_values(measured)
        yield from ((title, *each) for each in muc_figures.figures(protocol))
    for series in swept(protocols):
        yield series.title, series.key, f"ACC against {series.key}; {SPREAD}.", against(series)


def mean_by_task(variants: Sequence[Variant], key: str) -> Figure:
    def curve(run: Record) -> Curve:
        return [(len(row), run.acc(key, index)) for index, row in enumerate(run.matrices[key])]

    ylabel = f"Mean {EVALUATIONS[key]} accuracy (%)"
    return canvas.curves(variants, curve, xlabel="Tasks learnt", ylabel=ylabel)


def singular_values(variants: Sequence[Variant]) -> Figure:
    def curve(run: Record) -> Curve:
        values = np.array(run.singular_values)
        return enumerate(values / values.max(), start=1)

    figure = canvas.curves(variants, curve, xlabel="Rank", ylabel="Singular value / largest")
    (axes,) = figure.axes
    axes.set_yscale("log")
    axes.set_ylim(bottom=max(axes.get_ylim()[0], 1e-5), top=1.2)  # dead features give zeros
    axes.yaxis.set_major_formatter(lambda value, _: f"{value:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())
    return figure


def each_task(variants: Sequence[Variant], key: str) -> Figure:
    figure, panels = canvas.panels(variants, "Tasks learnt", f"{EVALUATIONS[key]} accuracy (%)")
    colours = canvas.task_colours(figure, len(variants[0].runs[0].tasks))
    for axes, variant in panels:
        cells = as_array(mean_matrix([run.matrices[key] for run in variant.runs]))
        for column, colour in zip(cells.T, colours, strict=True):
            axes.plot(range(1, len(cells) + 1), column, color=colour, marker="o", markersize=2)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(axis="y", alpha=0.25)
    return figure


def matrices(variants: Sequence[Variant], key: str) -> Figure:
    figure, panels = canvas.panels(variants, "Scored on task", "After learning task", height=2.2)
    for axes, variant in panels:
        cells = mean_matrix([run.matrices[key] for run in variant.runs])
        image = draw_matrix(axes, cells, font_size=7 if len(cells[-1]) <= 6 else 5.5)
    figure.colorbar(image, ax=figure.axes, label=f"{EVALUATIONS[key]} accuracy (%)")
    return figure


def against(series: Series) -> Figure:
    """Plot ACC against a swept setting, evenly spaced to suit values such as 0, 1e-7, 1e-6."""
    figure = Figure(figsize=(7, 2.5), layout="constrained")
    values, variants = zip(*sorted(series.variants.items()), strict=True)
    x = range(len(values))
    for axes, key in zip(figure.subplots(1, 2), EVALUATIONS, strict=True):
        scores = [canvas.mean_and_sd([run.acc(key) for run in each.runs]) for each in variants]
        axes.errorbar(x, *np.transpose(scores), color=canvas.COLOURS[0], marker="o", capsize=2)
        axes.set_xticks(x, [f"{value:g}" for value in values])
        axes.set(xlabel=series.key, ylabel=f"{EVALUATIONS[key]} ACC (%)")
        axes.grid(axis="y", alpha=0.25)
    return figure


def _running(run: Record) -> Curve:
    return run.running[run.readout]


def _has_singular_values(variant: Variant) -> bool:
    """Whether all of the runs have the same number of singular values, and not only zeros."""
    spectra = [run.singular_values or [] for run in variant.runs]
    return all(map(any, spectra)) and len(set(map(len, spectra))) == 1


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9_]+", "-", text.lower()).strip("-")[:60] or "figure"
