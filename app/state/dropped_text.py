"""Works out what a piece of text that was dropped on the window is: a run's failure, or things to open."""

import re

from weighbridge.engine.api.errors import CannotOpen

_MAX_PATHS = 20
_FAILURE = re.compile(
    r"out of memory|OutOfMemory|allocate memory|Traceback \(most recent|_ALLOC_FAILED|oom.kill|SIGKILL|\bKilled\b",
    re.IGNORECASE,
)
_PATH_OR_HUB_ID = re.compile(r"""["']?(?:[/~]|\.\.?/|[A-Za-z]:\\|\\\\).*|[\w.:@-]+/\S+""")
_WEB_LINK = re.compile(r"(?:https?|ftp)://", re.IGNORECASE)
_HUB_LINK = re.compile(r"(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/(?P<section>datasets/|spaces/|papers/)?\w")


def is_failure(text: str) -> bool:
    """Return whether the text holds an out-of-memory message, a traceback, or word that a process was killed."""
    is_one_name = len(text.split()) == 1 and "/" in text  # Such as runs/OutOfMemory.log.
    return not is_one_name and bool(_FAILURE.search(text))


def paths_in(text: str) -> list[str]:
    """Return the lines of the text if each is a path, a link or a Hub id, and otherwise the empty list."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    return lines if len(lines) <= _MAX_PATHS and all(map(_PATH_OR_HUB_ID.fullmatch, lines)) else []


def refusal_of_link(path: str) -> CannotOpen | None:
    """Return why a web link cannot be opened, or None if `path` is a model's page on the Hub, or is no link."""
    hub_link = _HUB_LINK.match(path := path.strip())
    if hub_link and hub_link["section"] == "datasets/":
        return CannotOpen(f"{path} is a dataset on the Hub.", remedy="Download one of its files, and drop that here.")
    if hub_link["section"] if hub_link else _WEB_LINK.match(path):
        remedy = "Give a model's page on huggingface.co, or download the file and drop that here."
        return CannotOpen(f"{path} is not a model on the Hub.", remedy=remedy)
    return None
