"""The sentence that the Model and Adapter panels lead with, and the line of detail below it."""

import textwrap
from collections.abc import Sequence

from weighbridge.engine.api.codes import Trait
from weighbridge.engine.api.findings import Finding, errors_in
from weighbridge.engine.api.results.checkpoints import CheckReport
from weighbridge.engine.util.units import plural

from .text import no_errors_summary

Verdict = tuple[str, str]
"""A severity or `ok`, and one sentence."""

_MAX_CAUSE_CHARACTERS = 150


def cause(finding: Finding) -> str:
    """Return the first sentence of a finding. A long one loses its details, and is cut short if it is still long."""
    sentence = finding.message.partition(". ")[0].removesuffix(".")
    for separator in ("; ", ": "):
        if len(sentence) > _MAX_CAUSE_CHARACTERS:
            sentence = sentence.partition(separator)[0]
    words = (word[: _MAX_CAUSE_CHARACTERS // 2] for word in f"{sentence}.".split())
    return textwrap.shorten(" ".join(words), _MAX_CAUSE_CHARACTERS + 1, placeholder="…")


def of_report(report: CheckReport) -> tuple[Verdict, str]:
    """Sum up a finished check: by the cause of its first error, or else by its first warning, or by what it covered."""
    warnings = [each for each in report.findings if each.severity == "warning"]
    if errors := errors_in(report.findings):
        first = next((each for each in errors if not each.has(Trait.NON_FINITE)), errors[0])
        counts_modules = report.adapter and report.adapter.module_count and first.has(Trait.NON_FINITE)
        sentence = report.adapter.verdict if report.adapter and counts_modules else cause(first)
        return ("error", sentence), _tally(errors, warnings) + first.remedy
    covered = report.adapter.verdict if report.adapter else no_errors_summary(report)
    if report.needs_consolidation:
        return ("note", "The model must be consolidated before transformers can load it."), covered
    if warnings:
        sentence = f"No errors, but {plural(len(warnings), 'warning')}: {cause(warnings[0])}"
        return ("warning", sentence), warnings[0].remedy
    lacks_base = report.adapter and report.adapter.module_count and not report.adapter.base
    return ("ok", covered), "It has not been checked against its base model." if lacks_base else ""


def of_headers(findings: Sequence[Finding], status: str, detail: str = "") -> tuple[Verdict, str]:
    """Sum up a checkpoint whose check has not finished. An error that is already known comes before the `status`."""
    errors = errors_in(findings)
    return (("error", cause(errors[0])), status) if errors else (("note", status), detail)


def _tally(errors: Sequence[Finding], warnings: Sequence[Finding]) -> str:
    if len(errors) == 1 and not warnings:
        return ""
    counts = [plural(len(each), each[0].severity) for each in (errors, warnings) if each]
    return f"{' and '.join(counts)}. "
