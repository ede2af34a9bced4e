"""One HTML page that holds all tables and figures, and needs no other file."""

from base64 import b64encode
from collections.abc import Sequence
from html import escape

from rp2f.reports.figures import Picture
from rp2f.reports.markup import cells
from rp2f.reports.tables import Table

_HEAD = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>rp2f report</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 76rem; margin: 2rem auto; padding: 0 1rem;
  color: #111; background: #fff }
.wide { overflow-x: auto }
table { border-collapse: collapse; border-block: 2px solid; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .7rem; text-align: right; white-space: nowrap }
thead th { border-bottom: 1px solid }
tr > :first-child { text-align: left; white-space: normal; min-width: 11rem }
figure { margin: 2rem 0 }
img { max-width: 100% }
p, figcaption { color: #555 }
</style>
<h1>rp2f report</h1>"""


def page(tables: Sequence[Table], pictures: Sequence[Picture], left_out: Sequence[str]) -> str:
    parts = [_HEAD]
    for table in tables:
        heading, *rows = cells(table)
        parts += [
            f"<h2>{escape(table.title)}</h2>",
            f'<div class="wide"><table><thead>{_row(heading, "th")}</thead><tbody>',
            *(_row(row, "td") for row in rows),
            f"</tbody></table></div><p>{escape(table.caption)}</p>",
        ]
    if left_out:
        items = "".join(f"<li>{escape(line)}</li>" for line in left_out)
        parts.append(f"<h2>Not counted</h2><ul>{items}</ul>")
    for section in dict.fromkeys(picture.section for picture in pictures):
        parts.append(f"<h2>Figures: {escape(section)}</h2>")
        parts += [_figure(picture) for picture in pictures if picture.section == section]
    return "\n".join([*parts, "</html>\n"])


def _row(texts: Sequence[str], tag: str) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts) + "</tr>"


def _figure(picture: Picture) -> str:
    source, caption = b64encode(picture.png).decode(), escape(picture.caption)
    return (
        f'<figure><img src="data:image/png;base64,{source}" alt="{caption}" style="zoom: .65">'
        f"<figcaption>{caption} <code>{picture.name}.pdf</code></figcaption></figure>"
    )
