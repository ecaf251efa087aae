"""The kernels' logger."""

import logging
from functools import cache

log = logging.getLogger("weighbridge")


@cache
def log_once(level: int, message: str) -> None:
    """Log a message only the first time, since every layer and every step would otherwise repeat it."""
    log.log(level, message)
