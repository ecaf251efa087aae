"""Builds a report's section for each kind of result."""

import platform
from collections.abc import Sequence
from datetime import datetime

from weighbridge.app.storage.saved_results import SavedResults
from weighbridge.engine.api.findings import Finding, has_error
from weighbridge.engine.api.results.analysis import Difference, TensorChange
from weighbridge.engine.api.results.checkpoints import CheckReport
from weighbridge.engine.api.results.machine import EngineInfo
from weighbridge.engine.api.results.scoring import RunScores, Scores
from weighbridge.engine.api.results.training import Plan

from . import fit_advice, fit_inputs, fit_text, fit_verdict, score_text, sweep_text, text
from .blocks import Block, CodeBlock, Paragraph, Section, Table

_MAX_ROWS = 100
_NO_HEADERS = ("", "")


def _omission_note(rows: Sequence[object]) -> list[Block]:
    """Return a paragraph that counts the rows beyond `_MAX_ROWS`, if there are any."""
    omitted_count = len(rows) - _MAX_ROWS
    return (
        [Paragraph(f"And {omitted_count:,} more. The command's own output lists them all.")]
        if omitted_count > 0
        else []
    )


def _truncated(table: Table) -> list[Block]:
    """Return a table cut to `_MAX_ROWS` with a note on the rest, or nothing if it has no rows."""
    return [Table(table.headers, table.rows[:_MAX_ROWS]), *_omission_note(table.rows)] if table.rows else []


def checkpoint(
    title: str,
    facts: Sequence[tuple[str, str]],
    verdict: tuple[str, str],
    findings: Sequence[Finding],
    report: CheckReport | None,
) -> Section:
    """Build the section for a checkpoint. `verdict` is (severity, sentence); `report` is None before a check."""
    severity, sentence = verdict
    blocks: list[Block] = [
        Table(_NO_HEADERS, facts),
        Paragraph(sentence, severity),
        *findings[:_MAX_ROWS],
        *_omission_note(findings),
    ]
    if report:
        blocks += _truncated(text.non_finite_table(report))
    if report and report.adapter:
        rows = [
            (f"{runtime.name} {runtime.version}", text.OUTCOMES[runtime.outcome][1], ", ".join(runtime.reasons))
            for runtime in report.adapter.runtimes
        ]
        blocks += _truncated(Table(("Runtime", "Outcome", "Because of"), rows))
    return Section(title, blocks)


def check_report(report: CheckReport) -> Section:
    """Build the section for a check's report."""
    title = f"{report.kind.capitalize()}: {report.name}"
    return checkpoint(title, [("Path", report.path)], text.verdict(report), report.findings, report)


def difference(result: Difference, changes: Sequence[TensorChange]) -> Section:
    blocks = [Paragraph(text.difference_summary(result), "note"), *_truncated(text.changed_tensors_table(changes))]
    return Section(f"Diff: {result.a} → {result.b}", blocks)


def scores(result: Scores) -> Section:
    verdict = Paragraph(result.verdict, score_text.severity(result))
    samples = Table(_NO_HEADERS, score_text.samples(result))
    return Section(f"Score: {result.name}", [verdict, score_text.table(result), *_truncated(samples), *result.findings])


def run_scores(result: RunScores) -> Section:
    verdict = Paragraph(result.verdict, score_text.run_severity(result))
    caption = Paragraph(f"Scored on {score_text.run_caption(result)}.")
    blocks = [verdict, caption, *_truncated(score_text.run_table(result)), *result.findings]
    return Section(f"Checkpoints compared: {result.run}", blocks)


def plan(result: Plan) -> Section:
    blocks: list[Block] = [
        fit_verdict.verdict(result),
        Paragraph(f"{fit_text.model_title(result)}. {result.description}."),
        fit_text.table(result),
        Paragraph(result.evidence),
        *_truncated(Table(_NO_HEADERS, fit_verdict.limits(result) + fit_verdict.other_cards(result))),
    ]
    if config := result.training_config:
        blocks += _truncated(fit_inputs.taken_table(config)) + _truncated(fit_inputs.unmodelled_table(config))
    if data := result.data:
        summary = " ".join([f"{fit_inputs.dataset_title(data)}.", *fit_inputs.dataset_sentences(data, result.findings)])
        blocks += (Paragraph(summary), fit_inputs.lengths_table(data))
    blocks += result.findings
    for suggestion in fit_advice.suggestions(result):
        blocks.append(Paragraph(suggestion.title, suggestion.severity))
        blocks += _truncated(Table(("Change", "Cost"), [(each.words, each.cost) for each in suggestion.changes]))
        blocks += map(CodeBlock, filter(None, (suggestion.config, suggestion.python)))
    return Section(f"Fit: {result.name}", blocks)


def saved_results(saved: SavedResults, name: str = "") -> Section:
    """Build the section for a sweep or for measurements. It shows their command, which has the model and settings."""
    label = f" “{name}”" if name else ""
    if not (sweep := saved.sweep):
        device, steps = saved.measured[0].device, fit_text.by_variant_name(saved.measured)
        blocks: list[Block] = [CodeBlock(saved.command), fit_text.measured_table("", steps)]
        return Section(f"Training steps{label}, measured on {device.id} ({device.name})", blocks)
    blocks = [CodeBlock(saved.command), sweep_text.table(sweep), *sweep.findings]
    if not has_error(sweep.findings):
        advice, reason = sweep_text.verdict(sweep)
        blocks += (Paragraph(advice, "ok" if sweep.recommended else "warning"), Paragraph(reason))
        blocks += [CodeBlock(sweep_text.python_snippet(sweep.recommended))] if sweep.recommended else []
    return Section(f"Sweep{label}: {sweep_text.title(sweep.setup)}", blocks)


def setup(identity: EngineInfo | None = None) -> Section:
    """Build the section that gives the versions, the system and the device, which a bug report needs."""
    rows = [
        ("Weighbridge", f"{text.version()}, on {platform.platform()}"),
        ("Written", f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z}"),
    ]
    if identity:
        packages = ", ".join(f"{name} {version}" for name, version in identity.packages.items() if version)
        rows += [("Device", identity.device), ("Engine", f"Python {identity.python}, {packages}")]
    return Section("Setup", [Table(_NO_HEADERS, rows), *(identity.findings if identity else ())])
