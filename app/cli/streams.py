"""Turns errors of the operating system, even on stdout or stderr, into a message and an exit status."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from weighbridge.engine.api.errors import CannotWrite, WeighbridgeError, from_os_error
from weighbridge.engine.util.escaping import printable


class _Stdout(io.TextIOWrapper):
    """A stdout that raises `CannotWrite` in place of an OSError, which would not say what was being written."""

    def write(self, text: str) -> int:
        try:
            return super().write(text)
        except OSError as error:
            raise self._failure(error) from error

    def flush(self) -> None:
        try:
            super().flush()
        except OSError as error:
            raise self._failure(error) from error

    def _failure(self, error: OSError) -> CannotWrite:
        _discard(self)
        message = f"The standard output cannot be written: {error.strerror}."
        remedy = "The output is incomplete. Send it to a pipe that is read to the end, or to a disk with free space."
        return CannotWrite(message, remedy=remedy)


@contextmanager
def reporting_failures() -> Iterator[None]:
    """Run a command, and exit with status 1 if it ends in an error of the operating system."""
    _prepare_streams()
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except (OSError, WeighbridgeError) as error:
        finding = (from_os_error(error) if isinstance(error, OSError) else error).finding
        with suppress(OSError):
            print(f"error  {finding.code}\n  {printable(finding.message)}\n  {finding.remedy}", file=sys.stderr)
        sys.exit(1)
    finally:
        try:
            sys.stderr.flush()
        except OSError:
            _discard(sys.stderr)


def _prepare_streams() -> None:
    """Wrap stdout in `_Stdout`, and replace streams that were closed at start-up, which Python sets to None.

    Writing to a closed stdout then fails with a message, and writing to a closed stderr does nothing.
    """
    stdout = sys.stdout or os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    if isinstance(stdout, io.TextIOWrapper):
        encoding, line_buffering = stdout.encoding, stdout.line_buffering
        buffer = stdout.buffer if sys.stdout else stdout.detach()
        sys.stdout = _Stdout(buffer, encoding, "backslashreplace", line_buffering=line_buffering)
    sys.stderr = sys.stderr or os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")


def _discard(stream: TextIO) -> None:
    """Redirect a failed stream to the null device, so that Python does not fail again when it flushes it at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
