"""The window's log file, which has each job's command, how the job ended, and what the engine printed."""

import logging
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

import platformdirs

from weighbridge.engine.util.escaping import printable

LOGGER = logging.getLogger("weighbridge.app")
_MAX_BYTES = 10**6


class LineFormatter(logging.Formatter):
    """Formats a log record as its time and message, with control characters escaped."""

    def __init__(self, time_format: str) -> None:
        super().__init__("%(asctime)s  %(message)s", time_format)

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


def path() -> Path:
    return platformdirs.user_log_path("weighbridge", appauthor=False) / "weighbridge.log"


def start() -> None:
    """Start writing the log file. If it cannot be written, the log still appears in the window's pane."""
    logging.raiseExceptions = False
    LOGGER.setLevel(logging.INFO)
    with suppress(OSError):
        path().parent.mkdir(parents=True, exist_ok=True)
        handler = RotatingFileHandler(
            path(), maxBytes=_MAX_BYTES, backupCount=1, encoding="utf-8", errors="backslashreplace"
        )
        handler.setFormatter(LineFormatter("%Y-%m-%d %H:%M:%S"))
        LOGGER.addHandler(handler)


def stop() -> None:
    """Close and remove all the log's handlers."""
    for handler in list(LOGGER.handlers):
        LOGGER.removeHandler(handler)
        with suppress(OSError):
            handler.close()
