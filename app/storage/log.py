"""The window's log: each job as its command, how it ended, and what the engine printed."""

import logging
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

import platformdirs

from weighbridge.app.present.text import printable

LOGGER = logging.getLogger("weighbridge.app")
_MOST_BYTES = 10**6


class Lines(logging.Formatter):
    def __init__(self, time_format: str) -> None:
        super().__init__("%(asctime)s  %(message)s", time_format)

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


def path() -> Path:
    return platformdirs.user_log_path("weighbridge", appauthor=False) / "weighbridge.log"


def start() -> None:
    """Where the file cannot be written, the pane still has it all."""
    logging.raiseExceptions = False
    LOGGER.setLevel(logging.INFO)
    with suppress(OSError):
        path().parent.mkdir(parents=True, exist_ok=True)
        handler = RotatingFileHandler(
            path(), maxBytes=_MOST_BYTES, backupCount=1, encoding="utf-8", errors="backslashreplace"
        )
        handler.setFormatter(Lines("%Y-%m-%d %H:%M:%S"))
        LOGGER.addHandler(handler)


def stop() -> None:
    for handler in list(LOGGER.handlers):
        LOGGER.removeHandler(handler)
        with suppress(OSError):
            handler.close()
