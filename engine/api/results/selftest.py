"""Results of the self-test."""

from dataclasses import dataclass
from typing import Literal

from weighbridge.engine.api.findings import Finding

from .machine import Device


@dataclass(frozen=True, slots=True)
class Figure:
    """One number that the self-test measured. `value` is None if it was not finite.

    It must lie between `minimum` and `maximum`. A figure with neither is only reported.
    `reference` is a number to compare it with, and `reference_name` says what that is, such as "predicted".
    """

    name: str
    unit: Literal["bytes", "seconds", "relative"]
    value: float | None
    reference: float | None = None
    reference_name: str | None = None
    minimum: float | None = None
    maximum: float | None = None

    @property
    def is_checked(self) -> bool:
        return self.minimum is not None or self.maximum is not None

    @property
    def fails(self) -> bool:
        if self.value is None:
            return self.is_checked
        is_low = self.minimum is not None and self.value < self.minimum
        return is_low or (self.maximum is not None and self.value > self.maximum)


@dataclass(frozen=True, slots=True)
class SelftestCheck:
    """One check of the self-test. `reason` says why it failed or was skipped."""

    name: str
    outcome: Literal["passed", "failed", "skipped"]
    seconds: float
    figures: tuple[Figure, ...] = ()
    reason: str | None = None


@dataclass(frozen=True, slots=True)
class SelftestReport:
    """The result of the self-test.

    `system` names the operating system and Python. `packages` maps a name to its version, or to None if the package is
    not installed.
    """

    device: Device
    system: str
    packages: dict[str, str | None]
    checks: tuple[SelftestCheck, ...]
    findings: tuple[Finding, ...]
