"""Makes requests to the Hub, and retries them while it is rate-limiting or temporarily down."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from weighbridge.engine.api.errors import DownloadFailed
from weighbridge.engine.api.events import Event, Job, Status
from weighbridge.engine.runtime.progress import StopFlag, in_thread

_T = TypeVar("_T")
RETRY_WAITS_SECONDS: tuple[float, ...] = (1, 2, 4)
_MAX_WAIT_SECONDS = 30
_BUSY_STATUSES = (429, 500, 502, 503, 504)


class HubBusy(DownloadFailed):
    """The Hub can be reached, but is limiting requests or is down for the moment."""


def with_retries(call: Callable[[], _T], tick: Callable[[], Event], name: str, stop: StopFlag | None = None) -> Job[_T]:
    """Run the blocking request `call` in a thread, yielding `tick()` meanwhile, and retry it if the Hub is busy.

    Raises `HubBusy`, with `name` as the subject of the request, if the last try fails too.
    """
    waits = iter(RETRY_WAITS_SECONDS)
    while True:
        try:
            return (yield from in_thread(call, tick, stop))
        except Exception as error:
            if (response := _busy_response(error)) is None:
                raise
            if (seconds := next(waits, None)) is None:
                raise _still_busy_error(response.status_code, name) from error
        retry_after = response.headers.get("Retry-After", "")
        deadline = time.monotonic() + min(
            max(seconds, int(retry_after) if retry_after.isdecimal() else 0), _MAX_WAIT_SECONDS
        )
        while (remaining := deadline - time.monotonic()) > 0:
            yield Status(f"The Hub is busy (HTTP {response.status_code}). Trying again in {remaining:.0f} s")
            time.sleep(min(remaining, 0.05))


def _busy_response(error: BaseException | None) -> Any:
    """Find the HTTP response behind an error, which the Hub's client may have wrapped in errors of its own."""
    while error:
        response = getattr(error, "response", None)
        if getattr(response, "status_code", None) in _BUSY_STATUSES:
            return response
        error = error.__cause__
    return None


def _still_busy_error(status: int, name: str) -> HubBusy:
    cause, remedy = "is unavailable for the moment", "Try again in a few minutes."
    if status == 429:
        cause, remedy = "is limiting the rate of your requests", f"{remedy} `hf auth login` raises the limit."
    message = f"The Hub {cause} (HTTP {status}): the request for {name} failed {len(RETRY_WAITS_SECONDS) + 1} times."
    return HubBusy(message, file=name, remedy=remedy)
