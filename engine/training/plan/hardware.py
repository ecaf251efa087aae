"""Decides which device a run is planned for."""

import re

from weighbridge.engine.api.cards import Card, card_named
from weighbridge.engine.api.errors import BadRequest
from weighbridge.engine.api.requests import Fit
from weighbridge.engine.memory import devices


def card_for(request: Fit) -> Card | None:
    """Return the card that the request asks for, or else the engine's own. None means the CPU."""
    typed = request.device.strip().lower()
    asks_for_a_gpu = request.card or request.platform or request.gpus > 1
    if re.fullmatch("gpu|cuda(:[0-9]+)?", typed) or (typed == "auto" and asks_for_a_gpu):
        return card_named(request.card, request.platform)
    if request.gpus > 1:
        message = f"{request.gpus} GPUs cannot be planned for on {typed}."
        raise BadRequest(message, remedy="Plan for a GPU, or for one device.")
    return own_card(devices.choose(typed).id)


def own_card(device: str) -> Card | None:
    """Describe one of the engine's own devices. None means the CPU."""
    return None if device == "cpu" else card_named(None, "macos" if device == "mps" else None)
