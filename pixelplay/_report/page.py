"""The report's one HTML page. It has no script, and needs no other file."""

import base64
from html import escape
from pathlib import Path

from pixelplay._report.formats import Table, lines_of
from pixelplay._report.groups import Study
from pixelplay._report.panels import Drawing
from pixelplay._system.console import plural

INDEX = "index.html"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2128; background: #fff;
       max-width: 76rem; margin: 2rem auto; padding: 0 1rem; }
h2 { font-size: 1.15rem; margin: 2.2rem 0 .3rem; }
p { color: #4c5561; max-width: 54rem; margin: .3rem 0 .8rem; }
img { max-width: 100%; }
.wide { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .2rem .55rem; text-align: right; border-bottom: 1px solid #dde1e6; }
th { border-color: #1c2128; }
td { white-space: nowrap; vertical-align: top; }
small { display: block; color: #4c5561; font-size: 11px; line-height: 1.1; }
thead { font-size: 13px; vertical-align: bottom; }
tfoot { border-top: 2px solid #1c2128; }
.text { text-align: left; }
ul { background: #fff7df; border-left: 4px solid #d9a400; padding: .6rem 1rem .6rem 2rem;
     max-height: 14rem; overflow-y: auto; }
"""


def write(
    title: str, study: Study, tables: list[Table], drawings: list[Drawing], out: Path
) -> Path:
    counts = {"run": study.runs, "group": study.groups, "game": study.games}
    notes = "".join(f"<li>{escape(note)}</li>" for note in study.notes)
    games = [table for table in tables if table.name.startswith("games")]
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title><style>{_STYLE}</style><h1>{escape(title)}</h1>",
        f"<p>{', '.join(plural(len(each), noun) for noun, each in counts.items())}.</p>",
        f"<ul>{notes}</ul>" if notes else "",
        *map(_table, games),
        *(_figure(drawing, out) for drawing in drawings),
        *(_table(table) for table in tables if table not in games),
        "</html>",
    ]
    (out / INDEX).write_text("\n".join(parts), encoding="utf-8", errors="replace")
    return out / INDEX


def _heading(title: str, caption: str) -> str:
    return f"<h2>{escape(title)}</h2><p>{escape(caption.replace('`', ''))}</p>"


def _table(table: Table) -> str:
    kinds = [' class="text"' * table.is_text(name) for name in table.columns]

    def rows(tag: str, lines: list[list[str]]) -> str:
        cells = (zip(kinds, line, strict=True) for line in lines)
        texts = ("".join(f"<{tag}{kind}>{text}</{tag}>" for kind, text in line) for line in cells)
        return "".join(f"<tr>{text}</tr>\n" for text in texts)

    head, *body = lines_of(table, escape, "<b>%s</b>", " <small>%s</small>")
    rule = len(body) - table.footer
    content = (
        f'<div class="wide"><table><thead>{rows("th", [head])}</thead>'
        f"{rows('td', body[:rule])}<tfoot>{rows('td', body[rule:])}</tfoot></table></div>"
    )
    return _heading(table.title, f"{table.footnote} {table.caption}".strip()) + content


def _figure(drawing: Drawing, out: Path) -> str:
    picture = base64.b64encode((out / f"{drawing.name}.png").read_bytes()).decode()
    image = f'<img alt="{escape(drawing.title)}" src="data:image/png;base64,{picture}">'
    return _heading(drawing.title, drawing.caption) + image
