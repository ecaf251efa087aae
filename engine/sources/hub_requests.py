"""Makes requests to the Hub, and tries again while it says that it is busy."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from weighbridge.engine.api.errors import DownloadFailed
from weighbridge.engine.api.events import Event, Job, Status
from weighbridge.engine.runtime.progress import Stop, in_thread

_T = TypeVar("_T")
RETRY_WAITS_SECONDS: tuple[float, ...] = (1, 2, 4)
_MAX_WAIT_SECONDS = 30
_BUSY_STATUSES = (429, 500, 502, 503, 504)


class HubBusy(DownloadFailed):
    """The Hub can be reached, but is limiting requests or is down for the moment."""


def with_retries(call: Callable[[], _T], tick: Callable[[], Event], name: str, stop: Stop | None = None) -> Job[_T]:
    """Make a blocking request for `name`, as `in_thread` does. Raises `HubBusy` if every try finds the Hub busy."""
    waits = iter(RETRY_WAITS_SECONDS)
    while True:
        try:
            return (yield from in_thread(call, tick, stop))
        except Exception as error:
            if (response := _busy_response(error)) is None:
                raise
            if (seconds := next(waits, None)) is None:
                raise _gave_up(response.status_code, name) from error
        asked = response.headers.get("Retry-After", "")
        due = time.monotonic() + min(max(seconds, int(asked) if asked.isdecimal() else 0), _MAX_WAIT_SECONDS)
        while (left := due - time.monotonic()) > 0:
            yield Status(f"The Hub is busy (HTTP {response.status_code}). Trying again in {left:.0f} s")
            time.sleep(min(left, 0.05))


def _busy_response(error: BaseException | None) -> Any:
    """Find the HTTP response behind an error, which the Hub's client may have wrapped in errors of its own."""
    while error:
        response = getattr(error, "response", None)
        if getattr(response, "status_code", None) in _BUSY_STATUSES:
            return response
        error = error.__cause__
    return None


def _gave_up(status: int, name: str) -> HubBusy:
    cause, remedy = "is unavailable for the moment", "Try again in a few minutes."
    if status == 429:
        cause, remedy = "is limiting the rate of your requests", f"{remedy} `hf auth login` raises the limit."
    message = f"The Hub {cause} (HTTP {status}): {name} was refused {len(RETRY_WAITS_SECONDS) + 1} times."
    return HubBusy(message, file=name, remedy=remedy)
