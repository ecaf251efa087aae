"""Reads where a run was from the lines before its error: the traceback, and the last progress bar."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from .stacks import Frame

_MAX_LINES_FROM_FRAME = 40
_MAX_FRAME_CHARACTERS = 1000
_FRAMES = tuple(
    re.compile(pattern)
    for pattern in (
        r'.*?File "(?P<file>[^"]+)", line (?P<line>\d{1,9})(?:, in (?P<function>\S+))?',  # Python
        r"(?:File )?(?P<file>\S.*?\.py):(?P<line>\d{1,9}),? in (?:\w+\.)*(?P<function>[\w<>]+)",  # IPython and Rich
        r"(?P<file>Cell In ?\[\d+\]), line (?P<line>\d{1,9})(?:, in (?P<function>\w+))?",
        r"(?P<file>\S+\.py|<ipython-input\S+>)(?P<line>) in (?P<function>[\w<>]+)",  # Colab
    )
)
_ARROW = re.compile(r"-+> *(\d{1,9})")
_BAR = re.compile(r"(?<![\d.])(\d{1,12})/(\d{1,12}) \[\d+:\d\d")
_NOT_TRAINING = re.compile(r"(?i)load|fetch|map\b|filter|tokeniz|generating|eval|valid|sanity|examples/s|\[A")
_EPOCH = re.compile(r"(?i)epoch\W{0,3}(\d{1,6})")


class Progress(NamedTuple):
    """What the training's progress bar showed. `has_advanced` is whether any step had finished, in any epoch."""

    finished_steps: int
    total_steps: int
    has_advanced: bool


def read_stack(lines: Sequence[str]) -> list[Frame]:
    """Return the frames, innermost first, of the traceback that ends with these lines. They have no prefixes."""
    stack: list[Frame] = []
    marked_line, distance = None, 0
    for line in reversed(lines):
        distance += 1
        if distance > _MAX_LINES_FROM_FRAME or "Traceback (most recent call last)" in line:
            break
        if arrow := _ARROW.match(line):
            marked_line = int(arrow[1])
        elif match := next(filter(None, (form.match(line[:_MAX_FRAME_CHARACTERS]) for form in _FRAMES)), None):
            stack.append(Frame(match["file"], int(match["line"] or 0) or marked_line, match["function"] or ""))
            marked_line, distance = None, 0
    return stack


def read_progress(lines: Sequence[str]) -> Progress | None:
    """Return the last state of the training's tqdm bar in these raw lines. Nested bars and loading bars are skipped."""
    bars = [(bar, line) for line in lines if (bar := _BAR.search(line)) and not _NOT_TRAINING.search(line)]
    if not bars:
        return None
    last, line = bars[-1]
    is_later_epoch = bool((epoch := _EPOCH.search(line)) and int(epoch[1]) > 1)
    has_advanced = is_later_epoch or any(int(bar[1]) for bar, _ in bars if bar[2] == last[2])
    return Progress(int(last[1]), int(last[2]), has_advanced)
