"""Decides which device a run is planned for."""

import platform
import re
from dataclasses import replace

import torch

from weighbridge.engine.api import cards
from weighbridge.engine.api.cards import PLATFORM_TITLES, Card, Platform, card_named
from weighbridge.engine.api.errors import BadRequest
from weighbridge.engine.api.requests import Fit
from weighbridge.engine.memory import devices, spill


def card_for(request: Fit) -> Card | None:
    """Return the card that the request asks for, or else the engine's own. None means the CPU."""
    card = _choose(request)
    if request.gpus > 1 and (not card or card.platform == "macos"):
        message = f"{request.gpus} GPUs cannot be planned for on {card.name if card else 'the CPU'}."
        raise BadRequest(message, remedy="Plan for an NVIDIA or AMD GPU, or for one device.")
    return card


def own_card(device: str) -> Card | None:
    """Return a `Card` that describes one of the engine's own devices, or None for the CPU.

    The card's memory size is left unset, so the plan says whether the run fits only if the user gives a budget.
    """
    if device == "cpu":
        return None
    if device == "mps":
        return card_named(None, "macos")
    properties, system = torch.cuda.get_device_properties(device), _own_platform()
    is_amd = bool(torch.version.hip)
    architecture = properties.gcnArchName.split(":")[0] if is_amd else f"sm_{properties.major}{properties.minor}"
    card = cards.card_like(properties.name, architecture, properties.multi_processor_count, system)
    if len(matches := cards.matching_names(properties.name)) == 1:
        listed = card_named(matches[0], system)
        return replace(card, context_bytes=listed.context_bytes, context_source=listed.context_source)
    return card


def _choose(request: Fit) -> Card | None:
    typed = request.device.strip().lower()
    is_cuda = bool(re.fullmatch("gpu|cuda(:[0-9]+)?", typed))
    if request.card and (is_cuda or typed in ("auto", "mps")):
        return _named(request.card, "macos" if typed == "mps" else request.platform)
    if request.platform == "macos" and (is_cuda or typed in ("auto", "mps")):
        return card_named(None, "macos")
    if is_cuda or (typed == "auto" and (request.platform or request.gpus > 1)):
        device = typed if ":" in typed else "cuda:0"
        is_own = request.platform in (None, _own_platform()) and device in {each.id for each in devices.list_usable()}
        return own_card(device) if is_own else card_named(None, request.platform)
    return own_card(devices.choose(typed).id)


def _named(name: str, system: Platform | None) -> Card:
    """Return the known card with this name, under the operating system `system`.

    If `system` is None, a consumer or workstation card is assumed to be in the engine's computer, and so gets the
    engine's operating system. Raise `BadRequest` if torch cannot train on the card under `system`.
    """
    usual, possible = card_named(name, None), cards.platforms_of(name)
    if system and system not in possible:
        remedy = f"Plan for {PLATFORM_TITLES[usual.platform]}, or choose another card."
        raise BadRequest(f"torch cannot train on the {usual.name} under {PLATFORM_TITLES[system]}.", remedy=remedy)
    return card_named(name, system or (_own_platform() if usual.group in ("consumer", "workstation") else None))


def _own_platform() -> Platform:
    """Return the system under which this engine would use an NVIDIA or AMD card."""
    return "windows" if platform.system() == "Windows" else "wsl" if spill.can_spill() else "linux"
