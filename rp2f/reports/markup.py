"""Tables for the terminal, Markdown, LaTeX and CSV. A user's names stay text in each."""

import html
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import NamedTuple

from pylatexenc.latexencode import RULE_DICT, UnicodeToLatexConversionRule, UnicodeToLatexEncoder

from rp2f.config.options import ORACLE
from rp2f.reports.tables import READOUTS, Estimate, Table
from rp2f.results.csv_text import as_csv
from rp2f.results.record import SETTINGS, TITLES, TOP5


class _Column(NamedTuple):
    heading: str
    decimals: int
    signed: bool = False
    unit: float = 1
    best: Callable[[Iterable[float]], float] = max


_TITLES = {ORACLE: "oracle (old images)"}


def _accuracies(names: Iterable[tuple[str, str]], start: str = "") -> dict[str, _Column]:
    """For pairs of a setting and a measure, of the run's own read-out or of a named one."""
    return {
        "_".join(filter(None, (start, key, name))): _Column(
            ", ".join(filter(None, (f"{SETTINGS[key]} {TITLES[name]}", _TITLES.get(start, start)))),
            decimals=2,
            signed=name == "bwt",
            best=min if name == "forgetting" else max,
        )
        for key, name in names
    }


_FIRST = [*product(SETTINGS, ("acc", "bwt"))]
_LATER = [*product(SETTINGS, ("average", "forgetting")), ("class_il", TOP5), ("class_il", "auc")]
_COLUMNS = _accuracies(_FIRST) | {
    "forgetting_ratio": _Column("Forgetting ratio", 3, signed=True),
    "seconds": _Column("Time (s)", 0, best=min),
    "stored_numbers": _Column("Stored (M)", 2, unit=1e6, best=min),
}
for _names, _start in [*product([_FIRST], READOUTS), *product([_LATER], ("", *READOUTS))]:
    _COLUMNS |= _accuracies(_names, _start)
_ABSENT = "-"
# At a row's start, [ and * would belong to the line break before them; ` would join a ! or a ?.
_MORE_LATEX = str.maketrans({"[": "{[}", "*": "{*}", "`": r"\textasciigrave{}", "|": r"\textbar{}"})
_LATEX = UnicodeToLatexEncoder(
    conversion_rules=[UnicodeToLatexConversionRule(RULE_DICT, _MORE_LATEX), "defaults"],
    unknown_char_warning=False,
)


def _columns(*tables: Table) -> dict[str, _Column]:
    """Return the usual columns, and after them those of these tables' other read-outs."""
    columns = dict(_COLUMNS)
    for name in (name for table in tables for name in table.readouts):
        columns |= _accuracies([*_FIRST, *_LATER], name)
    return columns


def cells(table: Table) -> list[list[str]]:
    """The heading row, then a row for each variant."""
    keys, setting = table.columns, "" if table.scenario == "classes" else "Class-IL "
    columns = _columns(table)
    headings = (columns[key].heading.removeprefix(setting) for key in keys)
    return [["Method", "Seeds", *headings]] + [
        [line.label, str(line.seeds), *(_cell(line.estimates.get(k), columns[k]) for k in keys)]
        for line in table.lines
    ]


def terminal(tables: Sequence[Table], left_out: Sequence[str]) -> str:
    blocks = []
    for table in tables:
        rows = cells(table)
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]
        blocks.append("\n".join([table.title, *lines, table.caption]))
    if left_out:
        blocks.append("\n  ".join(["Not counted:", *left_out]))
    return "\n\n".join(blocks)


def markdown(tables: Sequence[Table], left_out: Sequence[str]) -> str:
    blocks = []
    for table in tables:
        heading, *rows = ([_for_markdown(cell) for cell in row] for row in cells(table))
        rule = [":--", *["--:"] * len(heading[1:])]
        lines = "\n".join(f"| {' | '.join(row)} |" for row in [heading, rule, *rows])
        blocks += [f"## {_for_markdown(table.title)}", lines, _for_markdown(table.caption)]
    if left_out:
        blocks += ["## Not counted", "\n".join(f"- {_for_markdown(line)}" for line in left_out)]
    return "\n\n".join(blocks) + "\n"


def latex(tables: Sequence[Table]) -> str:
    lines = [r"% Needs \usepackage{booktabs,graphicx}."]
    for table in tables:
        heading, *rows = cells(table)
        rows = [
            [_for_latex(name), *map(_as_maths, rest)] for name, *rest in _with_best(table, rows)
        ]
        but = ", joint training apart" * any(line.is_bound for line in table.lines)
        caption = f"{table.title}. {table.caption} The best in each column is bold{but}."
        lines += [
            r"\begin{table*}",
            r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
            rf"\caption{{{_for_latex(caption)}}}",
            r"\smallskip\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * len(heading[1:])}}}",
            r"\toprule",
            " & ".join(map(_for_latex, heading)) + r" \\",
            r"\midrule",
            *(" & ".join(row) + r" \\" for row in rows),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table*}",
        ]
    return "\n".join(lines) + "\n"


def csv(tables: Sequence[Table]) -> str:
    """One row for each variant of each table, with means and deviations in columns of their own."""
    columns = _columns(*tables)
    rows = [["protocol", "method", "seeds", *(k + end for k in columns for end in ("", "_sd"))]]
    for table in tables:
        for line in table.lines:
            estimates = [line.estimates.get(key, Estimate(None)) for key in columns]
            numbers = [number for each in estimates for number in (each.mean, each.sd)]
            texts = ["" if number is None else f"{number:.6f}" for number in numbers]
            rows.append([table.title, line.label, str(line.seeds), *texts])
    return as_csv(rows)


def _cell(estimate: Estimate | None, column: _Column) -> str:
    if estimate is None:
        return _ABSENT
    if estimate.mean is None:
        return "n/a"
    mean = f"{estimate.mean / column.unit:{'+' if column.signed else ''}z.{column.decimals}f}"
    if estimate.sd is None or column.unit > 1:  # a size does not vary with the seed
        return mean
    return f"{mean} ± {estimate.sd:.{column.decimals}f}"


def _with_best(table: Table, rows: list[list[str]]) -> list[list[str]]:
    """Means that are equal as printed share the mark."""
    rivals = [row for row, line in zip(rows, table.lines, strict=True) if not line.is_bound]
    columns = _columns(table)
    for index, key in enumerate(table.columns, start=2):
        measured = [row for row in rivals if row[index] not in (_ABSENT, "n/a")]
        means = [float(row[index].split()[0]) for row in measured]
        for row, mean in zip(measured, means, strict=True):
            if means[1:] and mean == columns[key].best(means):
                row[index] = re.sub(r"^\S+", r"\\mathbf{\g<0>}", row[index])
    return rows


def _for_markdown(text: str) -> str:
    return html.escape(re.sub(r"[\\`*_\[\]|$~#]", r"\\\g<0>", text), quote=False)


def _for_latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", _LATEX.unicode_to_latex(text))


def _as_maths(cell: str) -> str:
    return {"n/a": cell, _ABSENT: "--"}.get(cell) or "$" + cell.replace("±", r"\pm") + "$"
