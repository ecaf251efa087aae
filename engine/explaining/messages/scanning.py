"""Scans a log of any length for out-of-memory messages, keeping only the lines around the last few of each rank."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from .context import Progress, read_progress, read_stack
from .lines import split_prefix
from .parsing import OPENING_WORDS, OutOfMemoryMessage, opens_message, parse_message
from .stacks import Frame

_LINES_BEFORE = 3000
_LINES_AFTER = 60
_EXCERPTS_PER_RANK = 6


@dataclass(frozen=True, slots=True)
class Failure:
    """One rank's out-of-memory error, with what the log says about where it happened."""

    rank: int | None
    message: OutOfMemoryMessage
    stack: list[Frame]
    progress: Progress | None


@dataclass(slots=True)
class _Excerpt:
    """The raw lines around a message. `lines` starts with the one in which its opening words end."""

    before: tuple[str, ...]
    lines: list[str] = field(default_factory=list)


class LogScanner:
    """Takes a log in blocks of whole lines, and then lists its failures."""

    def __init__(self) -> None:
        self._recent: deque[str] = deque([""], maxlen=_LINES_BEFORE)
        self._excerpts: dict[int | None, deque[_Excerpt]] = defaultdict(lambda: deque(maxlen=_EXCERPTS_PER_RANK))
        self._unfinished: deque[_Excerpt] = deque()

    def feed(self, block: str) -> None:
        block = block.replace("\N{NO-BREAK SPACE}", " ")  # Text that was copied from a web page has these.
        lines = block.removesuffix("\n").split("\n")
        if not (self._unfinished or _may_open_message(self._recent[-1] + block)):
            self._recent.extend(lines)
            return
        for line in lines:
            if _may_open_message(self._recent[-1] + line):
                rank, text = split_prefix(line)
                if opens_message(split_prefix(self._recent[-1])[1], text):
                    self._excerpts[rank].append(excerpt := _Excerpt(tuple(self._recent)))
                    self._unfinished.append(excerpt)
            for excerpt in self._unfinished:
                excerpt.lines.append(line)
            if self._unfinished and len(self._unfinished[0].lines) == _LINES_AFTER:
                self._unfinished.popleft()
            self._recent.append(line)

    def failures(self) -> list[Failure]:
        """Return the failures in the order in which their ranks first failed.

        Each rank has one: the last of those that say the most, since a run may survive earlier ones, and launchers
        repeat an error in short. Without ranks in the log, each GPU has one.
        """
        best: dict[tuple[int | None, int | None], Failure] = {}
        for rank, excerpts in self._excerpts.items():
            for failure in filter(None, (_read(rank, excerpt) for excerpt in excerpts)):
                key = (rank, failure.message.device if rank is None else None)
                best[key] = max(failure, best.get(key, failure), key=_detail)
        has_figures = any(failure.message.detail for failure in best.values())
        return [failure for failure in best.values() if failure.message.detail or not has_figures]


def _may_open_message(text: str) -> bool:
    return any(word in text for word in OPENING_WORDS)


def _detail(failure: Failure) -> tuple[int, bool]:
    return failure.message.detail, bool(failure.stack)


def _read(rank: int | None, excerpt: _Excerpt) -> Failure | None:
    before, (first, *rest) = _printed_by(rank, excerpt.before), _printed_by(rank, excerpt.lines)
    own = [first] if opens_message("", first) else [*before[-1:], first]
    for line in rest:
        if opens_message("", line):
            break
        own.append(line)
    if not (message := parse_message("\n".join(own))):
        return None
    return Failure(rank, message, read_stack(before), read_progress(excerpt.before))


def _printed_by(rank: int | None, lines: Sequence[str]) -> list[str]:
    """Return a rank's lines without their prefixes. A line with no rank continues the one before it."""
    own, current = [], rank
    for line_rank, text in map(split_prefix, lines):
        current = current if line_rank is None else line_rank
        if rank in (current, line_rank):
            own.append(text)
    return own
