"""Matches layers' names against the entries of a skip list, by each loader's own rule."""

import fnmatch
from collections.abc import Callable, Iterable, Sequence

import regex

Matcher = Callable[[str], bool]
Rule = Callable[[Sequence[str]], Matcher]
"""A loader's way to read a skip list: it turns the entries into a test of a layer's name."""

_TIMEOUT_SECONDS = 1.0
_MAX_PATTERN_CHARACTERS = 200_000
_HUGE_REPEAT = regex.compile(r"\{\d*,?\d{3}")  # Compiling one takes as much memory, and no name is that long.


class UnusableList(ValueError):
    """A list of layers in a config has the wrong type, or a pattern that cannot be matched. The text says which."""


def starting_with(patterns: Iterable[str], followed_by: str = "") -> Matcher:
    """Return a test of whether any of the regexes matches at the start of a name.

    Raises `UnusableList` if one is invalid. The test raises it if they take too long.
    """
    either = "|".join(f"(?:{pattern})" for pattern in patterns)
    if not either:
        return lambda _: False
    if len(either) > _MAX_PATTERN_CHARACTERS or _HUGE_REPEAT.search(either):
        raise UnusableList("its patterns are too large to match")
    try:
        compiled = regex.compile(f"(?:{either}){followed_by}")
    except (regex.error, RecursionError) as error:
        raise UnusableList(f"an entry is not a valid regex ({getattr(error, 'msg', 'nested too deeply')})") from error

    def matches(name: str) -> bool:
        try:
            return bool(compiled.match(name, timeout=_TIMEOUT_SECONDS))
        except TimeoutError as error:
            raise UnusableList("an entry is a regex so slow that a loader would hang") from error

    return matches


def transformers_rule(entries: Sequence[str]) -> Matcher:
    """Match as transformers 5 does: a regex from the name's start to the end of a module, or a plain suffix."""
    starts, suffixes = starting_with(entries, r"(?:(?<=\.)|(?![^.]))"), tuple(entries)
    return lambda name: name.endswith(suffixes) or starts(name)


def substring_rule(entries: Sequence[str]) -> Matcher:
    """Match anywhere in the name, as vLLM does for AWQ."""
    return lambda name: any(entry in name for entry in entries)


def module_path_rule(entries: Sequence[str]) -> Matcher:
    """Match the end of any module on the name's path, as transformers 4 does."""
    return lambda name: any(f"{entry}." in f"{name}." for entry in entries)


def compressed_tensors_rule(entries: Sequence[str]) -> Matcher:
    """Match the whole name, or a regex from its start if the entry begins with `re:`."""
    names, starts = set(entries), starting_with(entry[3:] for entry in entries if entry.startswith("re:"))
    return lambda name: name in names or starts(name)


def modelopt_rule(entries: Sequence[str]) -> Matcher:
    """Match a glob or a substring, as vLLM does for ModelOpt."""
    globs = starting_with(fnmatch.translate(entry) for entry in entries if not set(entry).isdisjoint("*?["))
    contains = substring_rule(entries)
    return lambda name: contains(name) or globs(name)
