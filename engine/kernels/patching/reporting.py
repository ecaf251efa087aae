"""Tells the user what was tiled, what was left alone, and why."""

import logging
from collections import defaultdict

from weighbridge.engine.kernels.common import dry_run
from weighbridge.engine.kernels.common.logs import log, log_once
from weighbridge.engine.util.units import plural


class Reporter:
    """Receives what the overrides decide. This base class logs each note at once, and counts nothing."""

    def count(self, noun: str, module: object) -> None:
        """Record that a module was tiled. `noun` says what kind of module it is, such as "MLP"."""

    def note(self, sentence: str, level: int = logging.INFO) -> None:
        """Record something else that was done, or left undone."""
        log_once(level, sentence)

    def refuse(self, module: object, reason: object, level: int = logging.WARNING) -> None:
        """Report that a module is not tiled, and why."""
        self.note(f"{type(module).__name__} is not tiled: {reason}.", level)


class Summary(Reporter):
    """Collects the decisions of a whole forward pass, and logs them as one message."""

    def __init__(self) -> None:
        self._tiled: defaultdict[str, set[int]] = defaultdict(set)
        self._notes: dict[str, int] = {}
        self._warnings_logged: int | None = None

    def count(self, noun: str, module: object) -> None:
        if self._warnings_logged is None:
            self._tiled[noun].add(id(module))

    def note(self, sentence: str, level: int = logging.INFO) -> None:
        self._notes[sentence] = level

    def log(self) -> None:
        """Log the summary the first time. After that, log only the warnings that are new."""
        warnings = [sentence for sentence, level in self._notes.items() if level >= logging.WARNING]
        logged, self._warnings_logged = self._warnings_logged, len(warnings)
        if dry_run.is_active():
            return
        if logged is not None:
            for sentence in warnings[logged:]:
                log_once(logging.WARNING, sentence)
            return
        counts = ", ".join(plural(len(modules), noun) for noun, modules in sorted(self._tiled.items()))
        level = logging.WARNING if warnings or _hides_info_by_default() else logging.INFO
        log_once(level, "\n  ".join([f"Weighbridge tiled {counts or 'no modules'}.", *self._notes]))


def _hides_info_by_default() -> bool:
    """Return whether a message at INFO would be lost, although the user has not raised this logger's level.

    Python shows only warnings without a handler, and also after a bare `basicConfig`, which any library may call.
    """
    if log.level > logging.INFO:
        return False
    return not (log.hasHandlers() and log.isEnabledFor(logging.INFO))
