"""The recently opened paths. Each host has its own list, and None stands for this machine."""

from contextlib import suppress

from weighbridge.engine.api.errors import CannotWrite

from . import settings

_MAX_PATHS = 10


def paths(host: str | None) -> list[str]:
    """Return a host's recent paths, the newest first."""
    return _valid_paths(_load_by_host().get(host or ""))


def add(host: str | None, path: str) -> None:
    """Put a path at the top of a host's list."""
    by_host = _load_by_host()
    newest_first = dict.fromkeys([path, *_valid_paths(by_host.get(host or ""))])
    _save(by_host | {host or "": list(newest_first)[:_MAX_PATHS]})


def clear(host: str | None) -> None:
    _save(_load_by_host() | {host or "": []})


def _load_by_host() -> dict[str, object]:
    saved = settings.load().get("recent")
    return saved if isinstance(saved, dict) else {}


def _valid_paths(saved: object) -> list[str]:
    return [path for path in saved if isinstance(path, str)][:_MAX_PATHS] if isinstance(saved, list) else []


def _save(by_host: dict[str, object]) -> None:
    with suppress(CannotWrite):  # Not worth an error message each time that something is opened.
        settings.save(recent=by_host)
