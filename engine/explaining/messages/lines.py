"""Strips what terminals, launchers and loggers add to the lines that a program prints."""

import re

_COLOUR = re.compile(r"(?:\x1b|\\x1b|\\u001b|\^\[|\ufffd)\[[\d;?]*[A-Za-z]|\[[\d;]+m")
_PREFIX = re.compile(
    r"""(?: [\s\ufeff│|>]+
          | \[ [^\[\]]{1,80} \] :?                                  # [rank3]: or [12:00:01]
          | \( [^()]{0,80} pid=\d+ [^()]{0,40} \)                   # Ray and vLLM
          | [\w.-]{1,40} \s+ \| \s                                  # Docker Compose
          | \d{1,4} : \s                                            # srun --label
          | (?: \d{4}[-/] )? \d\d[-/]\d\d (?: /\d{4} )? [T\s] (?= \d\d: )
          | \d\d:\d\d:\d\d (?: [.,]\d+ )? (?: Z | [+-]\d\d:?\d\d )?
          | (?: DEBUG | INFO | WARNING | ERROR | CRITICAL | stderr \s F | - ) [:\s]
        )*""",
    re.VERBOSE,
)
_RANK = re.compile(r"\[(?:rank|default) ?(\d{1,6})\]|^\s*(\d{1,4}): ")


def split_prefix(line: str) -> tuple[int | None, str]:
    """Return the rank that printed a line, if it is named, and the line without colours, timestamps or a frame."""
    line = _COLOUR.sub("", line)
    prefix = _PREFIX.match(line)
    assert prefix
    ranks = _RANK.findall(prefix[0])
    return int("".join(ranks[-1])) if ranks else None, line[prefix.end() :].rstrip(" \t\r│")


def without_spaces(text: str) -> str:
    """Remove all white space, so that a message reads the same wherever its lines were wrapped or escaped."""
    return "".join(text.replace("\\n", "").split())
