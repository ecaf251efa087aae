"""A report as one page of HTML, which fetches nothing and runs nothing."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from string import Template

from ...engine.findings import Finding
from ..text import SYMBOLS, printable
from .blocks import Block, Code, Picture, Section, Table, Words


def as_html(sections: Sequence[Section]) -> str:
    body = (f"<h2>{_text(each.title)}</h2>\n" + "\n".join(map(_block, each.blocks)) for each in sections)
    page = Template((files("weighbridge.resources") / "report.html").read_text(encoding="utf-8"))
    return page.substitute(title=_text(sections[0].title), body="\n".join(body))


def _text(value: object) -> str:
    return escape(printable(str(value)))


def _verdict(severity: str, words: str) -> str:
    return f'<b class="{severity}">{SYMBOLS[severity]} {_text(words)}</b>'


def _row(tag: str, cells: Iterable[object]) -> str:
    return f"<tr>{''.join(f'<{tag}>{_text(cell)}</{tag}>' for cell in cells)}</tr>"


def _block(block: Block) -> str:
    match block:
        case Words(words, severity):
            return f"<p>{_verdict(severity, words) if severity else _text(words)}</p>"
        case Code(code):
            return "<pre>{}</pre>".format("\n".join(map(_text, code.split("\n"))))
        case Picture(name, png):
            return f'<img alt="{_text(name)}" src="data:image/png;base64,{b64encode(png).decode()}">'
        case Table(headers, rows):
            head = _row("th", headers) if any(headers) else ""
            return f"<table>{head}{''.join(_row('td', row) for row in rows)}</table>"
        case Finding(severity, code, file, message, remedy):
            heading = f"{_verdict(severity, severity.capitalize())} <code>{_text(code)}</code> {_text(file or '')}"
            return f'<p class="finding">{heading}<br>{_text(message)}<br>→ {_text(remedy)}</p>'
