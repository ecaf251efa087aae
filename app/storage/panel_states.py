"""What each panel had open and typed, by the panel's name. Each host has its own, and None stands for this machine."""

from contextlib import suppress
from typing import Any

from weighbridge.engine.api.errors import CannotWrite

from . import settings

PanelStates = dict[str, dict[str, Any]]


def load(host: str | None) -> PanelStates:
    """Return a host's stored states, leaving out any that is not a JSON object."""
    states = _as_object(_load_by_host().get(host or ""))
    return {name: state for name, state in states.items() if isinstance(state, dict)}


def save(host: str | None, states: PanelStates) -> None:
    """Store these states, and keep those of other panels and hosts. A failure to write is ignored."""
    with suppress(CannotWrite):
        settings.save(panels=_load_by_host() | {host or "": load(host) | states})


def _load_by_host() -> dict[str, Any]:
    return _as_object(settings.load().get("panels"))


def _as_object(saved: object) -> dict[str, Any]:
    return saved if isinstance(saved, dict) else {}
