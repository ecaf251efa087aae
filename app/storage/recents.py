"""What was opened last. Each host has its own list, since a path means nothing on another."""

from contextlib import suppress

from weighbridge.engine.api.errors import CannotWrite

from . import settings

_MOST = 10


def _by_host() -> dict[str, object]:
    saved = settings.load().get("recent")
    return saved if isinstance(saved, dict) else {}


def paths(host: str | None) -> list[str]:
    saved = _by_host().get(host or "")
    return [path for path in saved if isinstance(path, str)][:_MOST] if isinstance(saved, list) else []


def add(host: str | None, path: str) -> None:
    _save(host, list(dict.fromkeys([path, *paths(host)]))[:_MOST])


def clear(host: str | None) -> None:
    _save(host, [])


def _save(host: str | None, recent: list[str]) -> None:
    with suppress(CannotWrite):  # Not worth a complaint each time that something is opened.
        settings.save(recent=_by_host() | {host or "": recent})
