"""Renders a report as Markdown, to paste into an issue. Pictures are left out."""

import re
from collections.abc import Iterable, Sequence

from weighbridge.engine.api.findings import Finding

from .blocks import Block, CodeBlock, Paragraph, Picture, Section, Table
from .text import SYMBOLS, printable

_MARKUP = re.compile(
    r"""
    [\\`*\[\]<>|\#~&$]
    | (?<![^\W_])_ | _(?![^\W_])  # Inside a word an underscore is not markup, and tensors' names have many.
    | ^[-+=]
    """,
    re.VERBOSE,
)
_LIST_NUMBER = re.compile(r"^(\d+)([.)](?: |$))")


def as_markdown(sections: Sequence[Section]) -> str:
    paragraphs = (
        paragraph
        for section in sections
        for paragraph in (f"### {_escape(section.title)}", *map(_render_block, section.blocks))
    )
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _escape(value: object) -> str:
    """Return a value as text that Markdown will show literally."""
    return _LIST_NUMBER.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", printable(str(value)).strip()))


def _row(cells: Iterable[object]) -> str:
    return f"| {' | '.join(map(_escape, cells))} |"


def _render_block(block: Block) -> str:
    match block:
        case Paragraph(text, severity):
            return f"**{SYMBOLS[severity]} {_escape(text)}**" if severity else _escape(text)
        case CodeBlock(code):
            max_backticks = max(map(len, re.findall("`+", code)), default=0)
            fence = "`" * max(3, max_backticks + 1)
            return "\n".join((fence, *map(printable, code.split("\n")), fence))
        case Picture():
            return ""
        case Table(headers, rows):
            return "\n".join((_row(headers), "|" + "---|" * len(headers), *map(_row, rows)))
        case Finding(severity, code, file, message, remedy):
            heading = f"**{SYMBOLS[severity]} {severity.capitalize()}** {_escape(code)} {_escape(file or '')}".rstrip()
            return f"{heading}\\\n{_escape(message)}\\\n→ {_escape(remedy)}"
