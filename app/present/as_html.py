"""Renders a report as one HTML page, with no scripts and no external resources."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from importlib.resources import files
from string import Template

from weighbridge.engine.api.findings import Finding

from .blocks import Block, CodeBlock, Paragraph, Picture, Section, Table
from .text import SYMBOLS, escape_html


def as_html(sections: Sequence[Section]) -> str:
    body = (
        f"<h2>{escape_html(section.title)}</h2>\n" + "\n".join(map(_render_block, section.blocks))
        for section in sections
    )
    page = Template((files("weighbridge.resources") / "report.html").read_text(encoding="utf-8"))
    return page.substitute(title=escape_html(sections[0].title), body="\n".join(body))


def _verdict(severity: str, text: str) -> str:
    return f'<b class="{severity}">{SYMBOLS[severity]} {escape_html(text)}</b>'


def _row(tag: str, cells: Iterable[object]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape_html(str(cell))}</{tag}>' for cell in cells)}</tr>"


def _render_block(block: Block) -> str:
    match block:
        case Paragraph(text, severity):
            return f"<p>{_verdict(severity, text) if severity else escape_html(text)}</p>"
        case CodeBlock(code):
            return "<pre>{}</pre>".format("\n".join(map(escape_html, code.split("\n"))))
        case Picture(name, png):
            return f'<img alt="{escape_html(name)}" src="data:image/png;base64,{b64encode(png).decode()}">'
        case Table(headers, rows):
            head = _row("th", headers) if any(headers) else ""
            return f"<table>{head}{''.join(_row('td', row) for row in rows)}</table>"
        case Finding(severity, code, file, message, remedy):
            heading = (
                f"{_verdict(severity, severity.capitalize())} <code>{escape_html(code)}</code> "
                f"{escape_html(file or '')}"
            )
            return f'<p class="finding">{heading}<br>{escape_html(message)}<br>→ {escape_html(remedy)}</p>'
