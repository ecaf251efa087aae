"""The kernels' logger. A model has dozens of layers and thousands of steps, so most things are said once."""

import logging
from functools import cache

log = logging.getLogger("weighbridge")


@cache
def say_once(level: int, message: str) -> None:
    log.log(level, message)
