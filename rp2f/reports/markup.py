"""Tables for the terminal, Markdown, LaTeX and CSV. A user's names stay text in each."""

import html
import re
from collections.abc import Sequence
from typing import NamedTuple

from pylatexenc.latexencode import RULE_DICT, UnicodeToLatexConversionRule, UnicodeToLatexEncoder

from rp2f.reports.tables import ACCURACIES, READOUTS, Estimate, Table
from rp2f.results.cells import as_csv


class _Column(NamedTuple):
    heading: str
    decimals: int
    signed: bool = False
    unit: float = 1


_COLUMNS = {
    "task_il_acc": _Column("Task-IL ACC", 2),
    "task_il_bwt": _Column("Task-IL BWT", 2, signed=True),
    "class_il_acc": _Column("Class-IL ACC", 2),
    "class_il_bwt": _Column("Class-IL BWT", 2, signed=True),
    "forgetting_ratio": _Column("Forgetting ratio", 3, signed=True),
    "seconds": _Column("Time (s)", 0),
    "stored_numbers": _Column("Stored (M)", 2, unit=1e6),
}
_COLUMNS |= {
    f"{name}_{key}": _COLUMNS[key]._replace(heading=f"{_COLUMNS[key].heading}, {name}")
    for name in READOUTS
    for key in ACCURACIES
}
_ABSENT = "-"
# At a row's start, [ and * would belong to the line break before them; ` would join a ! or a ?.
_MORE_LATEX = str.maketrans({"[": "{[}", "*": "{*}", "`": r"\textasciigrave{}", "|": r"\textbar{}"})
_LATEX = UnicodeToLatexEncoder(
    conversion_rules=[UnicodeToLatexConversionRule(RULE_DICT, _MORE_LATEX), "defaults"],
    unknown_char_warning=False,
)


def cells(table: Table) -> list[list[str]]:
    """The heading row, then a row for each variant."""
    keys = table.columns
    return [["Method", "Seeds", *(_COLUMNS[key].heading for key in keys)]] + [
        [line.label, str(line.seeds), *(_cell(line.estimates.get(k), _COLUMNS[k]) for k in keys)]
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
        lines += [
            r"\begin{table*}",
            r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
            rf"\caption{{{_for_latex(f'{table.title}. {table.caption}')}}}",
            r"\smallskip\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * len(heading[1:])}}}",
            r"\toprule",
            " & ".join(heading) + r" \\",
            r"\midrule",
            *(" & ".join([_for_latex(n), *map(_as_maths, rest)]) + r" \\" for n, *rest in rows),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table*}",
        ]
    return "\n".join(lines) + "\n"


def csv(tables: Sequence[Table]) -> str:
    """One row for each variant of each table, with means and deviations in columns of their own."""
    rows = [["protocol", "method", "seeds", *(k + end for k in _COLUMNS for end in ("", "_sd"))]]
    for table in tables:
        for line in table.lines:
            estimates = [line.estimates.get(key, Estimate(None)) for key in _COLUMNS]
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


def _for_markdown(text: str) -> str:
    return html.escape(re.sub(r"[\\`*_\[\]|$~#]", r"\\\g<0>", text), quote=False)


def _for_latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", _LATEX.unicode_to_latex(text))


def _as_maths(cell: str) -> str:
    return {"n/a": cell, _ABSENT: "--"}.get(cell) or "$" + cell.replace("±", r"\pm") + "$"
