"""A report as Markdown, to paste into an issue."""

import re
from collections.abc import Iterable, Sequence

from weighbridge.engine.api.findings import Finding

from .blocks import Block, CodeBlock, Picture, Section, Table, Words
from .text import SYMBOLS, printable

_MARKUP = re.compile(
    r"""
    [\\`*\[\]<>|\#~&$]
    | (?<![^\W_])_ | _(?![^\W_])  # Inside a word an underscore is no markup, and tensors' names are full of them.
    | ^[-+=]
    """,
    re.VERBOSE,
)
_NUMBERED = re.compile(r"^(\d+)([.)](?: |$))")


def as_markdown(sections: Sequence[Section]) -> str:
    parts = (part for each in sections for part in (f"### {_text(each.title)}", *map(_block, each.blocks)))
    return "\n\n".join(filter(None, parts)) + "\n"


def _text(value: object) -> str:
    return _NUMBERED.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", printable(str(value)).strip()))


def _row(cells: Iterable[object]) -> str:
    return f"| {' | '.join(map(_text, cells))} |"


def _block(block: Block) -> str:
    match block:
        case Words(words, severity):
            return f"**{SYMBOLS[severity]} {_text(words)}**" if severity else _text(words)
        case CodeBlock(code):
            longest_run = max(map(len, re.findall("`+", code)), default=0)
            fence = "`" * max(3, longest_run + 1)
            return "\n".join((fence, *map(printable, code.split("\n")), fence))
        case Picture():
            return ""
        case Table(headers, rows):
            return "\n".join((_row(headers), "|" + "---|" * len(headers), *map(_row, rows)))
        case Finding(severity, code, file, message, remedy):
            heading = f"**{SYMBOLS[severity]} {severity.capitalize()}** {_text(code)} {_text(file or '')}".rstrip()
            return f"{heading}\\\n{_text(message)}\\\n→ {_text(remedy)}"
