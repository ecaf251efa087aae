"""Renders a report as one HTML page, with no scripts and no external resources."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from importlib.resources import files
from string import Template

from weighbridge.engine.api.findings import Finding

from .blocks import Block, CodeBlock, Picture, Section, Table, Words
from .text import SYMBOLS, escaped


def as_html(sections: Sequence[Section]) -> str:
    body = (
        f"<h2>{escaped(section.title)}</h2>\n" + "\n".join(map(_render_block, section.blocks)) for section in sections
    )
    page = Template((files("weighbridge.resources") / "report.html").read_text(encoding="utf-8"))
    return page.substitute(title=escaped(sections[0].title), body="\n".join(body))


def _verdict(severity: str, text: str) -> str:
    return f'<b class="{severity}">{SYMBOLS[severity]} {escaped(text)}</b>'


def _row(tag: str, cells: Iterable[object]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escaped(str(cell))}</{tag}>' for cell in cells)}</tr>"


def _render_block(block: Block) -> str:
    match block:
        case Words(text, severity):
            return f"<p>{_verdict(severity, text) if severity else escaped(text)}</p>"
        case CodeBlock(code):
            return "<pre>{}</pre>".format("\n".join(map(escaped, code.split("\n"))))
        case Picture(name, png):
            return f'<img alt="{escaped(name)}" src="data:image/png;base64,{b64encode(png).decode()}">'
        case Table(headers, rows):
            head = _row("th", headers) if any(headers) else ""
            return f"<table>{head}{''.join(_row('td', row) for row in rows)}</table>"
        case Finding(severity, code, file, message, remedy):
            heading = f"{_verdict(severity, severity.capitalize())} <code>{escaped(code)}</code> {escaped(file or '')}"
            return f'<p class="finding">{heading}<br>{escaped(message)}<br>→ {escaped(remedy)}</p>'
