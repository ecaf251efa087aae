"""Findings: what a check found, where, and what to do about it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

from .codes import Code, Trait

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True, slots=True)
class Finding:
    """One result of a check. An `error` means that the checkpoint will not load, or silently computes wrong results."""

    severity: Severity
    code: Code
    file: str | None
    message: str
    remedy: str
    tensor: str | None = None

    def has(self, trait: Trait) -> bool:
        """Return whether the finding's code has this trait."""
        return trait in self.code.traits


def worst_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Sort findings into errors, warnings and notes, keeping their order within each."""
    return tuple(sorted(findings, key=lambda finding: get_args(Severity).index(finding.severity)))


def errors_in(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


def has_error(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)
