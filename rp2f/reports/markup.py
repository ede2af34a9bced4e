"""Tables as plain text, Markdown, LaTeX and CSV. Each format escapes the user's names."""

import html
import re
from collections.abc import Iterator, Sequence

from pylatexenc.latexencode import RULE_DICT, UnicodeToLatexConversionRule, UnicodeToLatexEncoder

from rp2f.reports.tables import NOT_SCORED, UNDEFINED, Column, Line, Table, all_columns
from rp2f.results.csv_text import as_csv

# At a row's start, [ and * would belong to the line break before them; ` would join a ! or a ?.
_MORE_LATEX = str.maketrans({"[": "{[}", "*": "{*}", "`": r"\textasciigrave{}", "|": r"\textbar{}"})
_LATEX = UnicodeToLatexEncoder(
    conversion_rules=[UnicodeToLatexConversionRule(RULE_DICT, _MORE_LATEX), "defaults"],
    unknown_char_warning=False,
)


def terminal(tables: Sequence[Table], left_out: Sequence[str]) -> str:
    blocks = []
    for table in tables:
        rows = [table.headings, *table.rows]
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]
        blocks.append("\n".join([table.title, *lines, table.caption]))
    if left_out:
        blocks.append("\n  ".join(["Not counted:", *left_out]))
    return "\n\n".join(blocks)


def markdown(tables: Sequence[Table], left_out: Sequence[str]) -> str:
    blocks = []
    for table in tables:
        rows = [table.headings, [":--", *["--:"] * len(table.headings[1:])], *table.rows]
        lines = "\n".join(f"| {' | '.join(map(_escape_markdown, row))} |" for row in rows)
        blocks += [f"## {_escape_markdown(table.title)}", lines, _escape_markdown(table.caption)]
    if left_out:
        blocks += ["## Not counted", "\n".join(f"- {_escape_markdown(line)}" for line in left_out)]
    return "\n\n".join(blocks) + "\n"


def latex(tables: Sequence[Table]) -> str:
    lines = [r"% Needs \usepackage{booktabs,graphicx}."]
    for table in tables:
        labels = [f"{_escape_latex(line.label)} & ${line.seeds}$" for line in table.lines]
        columns = [_latex_cells(column, table.lines) for column in table.columns]
        exception = ", joint training apart" if any(line.is_joint for line in table.lines) else ""
        caption = f"{table.title}. {table.caption} The best in each column is bold{exception}."
        lines += [
            r"\begin{table*}",
            r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
            rf"\caption{{{_escape_latex(caption)}}}",
            r"\smallskip\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * len(table.headings[1:])}}}",
            r"\toprule",
            " & ".join(map(_escape_latex, table.headings)) + r" \\",
            r"\midrule",
            *(" & ".join(row) + r" \\" for row in zip(labels, *columns, strict=True)),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table*}",
        ]
    return "\n".join(lines) + "\n"


def csv(tables: Sequence[Table]) -> str:
    """Return a row for each line of each table, with means and deviations in separate columns."""
    keys = [column.key for column in all_columns(tables)]
    rows = [["protocol", "method", "seeds", *(key + end for key in keys for end in ("", "_sd"))]]
    for table in tables:
        for line in table.lines:
            numbers = [each.get(key) for key in keys for each in (line.means, line.deviations)]
            texts = ["" if number is None else f"{number:.6f}" for number in numbers]
            rows.append([table.title, line.label, str(line.seeds), *texts])
    return as_csv(rows)


def _latex_cells(column: Column, lines: Sequence[Line]) -> Iterator[str]:
    """Yield a column's cells with the best mean in bold. Means that print alike are all bold."""
    measured = [line for line in lines if line.means.get(column.key) is not None]
    means = [float(column.cell(line).split()[0]) for line in measured if not line.is_joint]
    for line in lines:
        if (cell := column.cell(line)) in (NOT_SCORED, UNDEFINED):
            yield "--" if cell == NOT_SCORED else cell
            continue
        mean, *deviation = cell.split(" ± ")
        if len(means) > 1 and not line.is_joint and float(mean) == column.best(means):
            mean = rf"\mathbf{{{mean}}}"
        yield "$" + r" \pm ".join([mean, *deviation]) + "$"


def _escape_markdown(text: str) -> str:
    return html.escape(re.sub(r"[\\`*_\[\]|$~#]", r"\\\g<0>", text), quote=False)


def _escape_latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", _LATEX.unicode_to_latex(text))
