"""A report's figures, sized for a page that is seven inches wide."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from rp2f.reports import canvas, muc_figures
from rp2f.reports.grouping import Protocol, Series, Variant, swept
from rp2f.results.metrics import mean_matrix
from rp2f.results.plots import as_array, draw_matrix
from rp2f.results.record import SETTINGS

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a name with dollars is no formula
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
_MATRICES = {"classes": [*SETTINGS], "domains": ["class_il"], "blurry": []}


@dataclass(frozen=True)
class Picture:
    name: str
    section: str
    caption: str
    png: bytes
    pdf: bytes


def draw_all(protocols: Sequence[Protocol]) -> list[Picture]:
    pictures: dict[str, Picture] = {}
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout not applied")
        for section, kind, caption, figure in _figures(protocols):
            name = f"{_slug(section)[:60]}-{_slug(kind)[:60]}"
            name += f"-{len(pictures)}" if name in pictures else ""
            png, pdf = io.BytesIO(), io.BytesIO()
            figure.savefig(png, format="png", dpi=200)
            figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
            pictures[name] = Picture(name, section, caption, png.getvalue(), pdf.getvalue())
    return list(pictures.values())


def _figures(protocols: Sequence[Protocol]) -> Iterator[tuple[str, str, str, Figure]]:
    """Each figure, after its section, its kind and its caption."""
    spread = "mean and sample standard deviation over seeds"
    for protocol in protocols:
        title, variants, stepwise = protocol.title, protocol.variants, protocol.stepwise
        if streamed := [each for each in variants if each.runs[0].running[each.runs[0].readout]]:
            caption = f"Accuracy among the classes seen so far; {spread}."
            yield title, "running", caption, running(streamed)
        for key in _MATRICES[protocol.scenario]:
            setting = SETTINGS[key]
            caption = f"{setting} accuracy over the tasks learnt so far; {spread}."
            yield title, f"{key}-mean", caption, mean_by_task(variants, key)
            if stepwise:
                caption = f"Each task's {setting} accuracy as later tasks arrive; mean over seeds."
                yield title, f"{key}-tasks", caption, each_task(stepwise, key)
            caption = f"The {setting} accuracy matrix; mean over seeds."
            yield title, f"{key}-matrix", caption, matrices(variants, key)
        if measured := [each for each in variants if _spectra(each) is not None]:
            caption = f"The final features' singular values, as shares of the largest; {spread}."
            yield title, "singular-values", caption, singular_values(measured)
        for kind, caption, figure in muc_figures.figures(protocol):
            yield title, kind, caption, figure
    for series in swept(protocols):
        yield series.title, series.key, f"ACC against {series.key}; {spread}.", against(series)


def mean_by_task(variants: Sequence[Variant], key: str) -> Figure:
    curves = []
    for variant in variants:
        runs = [run.matrices[key] for run in variant.runs]
        means = np.array(
            [[r.acc(key, row) for row in range(len(runs[0]))] for r in variant.runs], dtype=float
        )
        curves.append((variant.label, [len(row) for row in runs[0]], means))
    figure, (axes,) = canvas.curves(curves)
    axes.set(xlabel="Tasks learnt", ylabel=f"Mean {SETTINGS[key]} accuracy (%)")
    return figure


def running(variants: Sequence[Variant]) -> Figure:
    curves = []
    for variant in variants:
        own = [np.array(run.running[run.readout]).T for run in variant.runs]
        passed = own[0][0]
        values = np.array([np.interp(passed, *points) for points in own])
        curves.append((variant.label, passed.astype(int).tolist(), values))
    figure, (axes,) = canvas.curves(curves)
    axes.set(xlabel="Images seen", ylabel="Accuracy (%)")
    return figure


def singular_values(variants: Sequence[Variant]) -> Figure:
    spectra = [(each.label, values) for each in variants if (values := _spectra(each)) is not None]
    figure, (axes,) = canvas.curves([(label, range(1, s.shape[1] + 1), s) for label, s in spectra])
    axes.set(xlabel="Rank", ylabel="Singular value / largest", yscale="log")
    axes.set_ylim(bottom=max(axes.get_ylim()[0], 1e-5), top=1.2)  # dead features give zeros
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    return figure


def each_task(variants: Sequence[Variant], key: str) -> Figure:
    figure, panels = canvas.panels(variants, height=2.0)
    tasks = len(variants[0].runs[0].tasks)
    colours = canvas.task_colours(figure, panels, tasks)
    for axes, variant in zip(panels, variants, strict=True):
        cells = as_array(mean_matrix([run.matrices[key] for run in variant.runs]))
        for column, colour in zip(cells.T, colours, strict=True):
            axes.plot(range(1, tasks + 1), column, color=colour, marker="o", markersize=2)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(axis="y", alpha=0.25)
    figure.supxlabel("Tasks learnt")
    figure.supylabel(f"{SETTINGS[key]} accuracy (%)")
    return figure


def matrices(variants: Sequence[Variant], key: str) -> Figure:
    figure, panels = canvas.panels(variants, height=2.2)
    for axes, variant in zip(panels, variants, strict=True):
        cells = mean_matrix([run.matrices[key] for run in variant.runs])
        picture = draw_matrix(axes, cells, font_size=7 if len(cells[-1]) <= 6 else 5.5)
    figure.colorbar(picture, ax=panels, label=f"{SETTINGS[key]} accuracy (%)")
    figure.supxlabel("Scored on task")
    figure.supylabel("After learning task")
    return figure


def against(series: Series) -> Figure:
    """The values are spaced evenly, which suits a list such as 0, 1e-7, 1e-6."""
    figure = Figure(figsize=(7, 2.5), layout="constrained")
    places = range(len(series.points))
    for axes, (key, setting) in zip(figure.subplots(1, 2), SETTINGS.items(), strict=True):
        scores = [[run.acc(key) for run in each.runs] for _, each in series.points]
        mean, sd = zip(
            *(canvas.spread(np.array(each, dtype=float)) for each in scores), strict=True
        )
        axes.errorbar(places, mean, sd, color=canvas.COLOURS[0], marker="o", capsize=2)
        axes.set_xticks(places, [f"{value:g}" for value, _ in series.points])
        axes.set(xlabel=series.key, ylabel=f"{setting} ACC (%)")
        axes.grid(axis="y", alpha=0.25)
    return figure


def _spectra(variant: Variant) -> np.ndarray | None:
    spectra = [values for run in variant.runs if any(values := run.singular_values or [])]
    if len(spectra) < len(variant.runs) or len(set(map(len, spectra))) > 1:
        return None
    return np.array([np.divide(values, max(values)) for values in spectra])


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9_]+", "-", text.lower()).strip("-") or "figure"
