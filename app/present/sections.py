"""Each kind of result, as a section of a report."""

import platform
from collections.abc import Sequence
from datetime import datetime

from weighbridge.app.storage.saved_runs import SavedRun
from weighbridge.engine.api.findings import Finding, has_error
from weighbridge.engine.api.results.analysis import Difference, TensorChange
from weighbridge.engine.api.results.checkpoints import CheckReport
from weighbridge.engine.api.results.machine import Identity
from weighbridge.engine.api.results.scoring import Scores
from weighbridge.engine.api.results.training import Plan

from . import fit_text, score_text, sweep_text, text
from .blocks import Block, CodeBlock, Section, Table, Words

_MOST_ROWS = 100
_UNTITLED = ("", "")


def _rest(rows: Sequence[object]) -> list[Block]:
    return [Words(f"And {len(rows) - _MOST_ROWS:,} more, which the command lists.")] if len(rows) > _MOST_ROWS else []


def _capped(table: Table) -> list[Block]:
    return [Table(table.headers, table.rows[:_MOST_ROWS]), *_rest(table.rows)] if table.rows else []


def checkpoint(
    title: str,
    facts: Sequence[tuple[str, str]],
    verdict: tuple[str, str],
    findings: Sequence[Finding],
    report: CheckReport | None,
) -> Section:
    severity, words = verdict
    blocks: list[Block] = [Table(_UNTITLED, facts), Words(words, severity), *findings[:_MOST_ROWS], *_rest(findings)]
    if report:
        blocks += _capped(text.bad_tensors(report))
    if report and report.adapter:
        rows = [
            (f"{each.name} {each.version}", text.OUTCOMES[each.outcome][1], ", ".join(each.reasons))
            for each in report.adapter.runtimes
        ]
        blocks += _capped(Table(("Runtime", "Outcome", "Because of"), rows))
    return Section(title, blocks)


def checked(report: CheckReport) -> Section:
    title = f"{report.kind.capitalize()}: {report.name}"
    return checkpoint(title, [("Path", report.path)], text.verdict(report), report.findings, report)


def difference(result: Difference, changes: Sequence[TensorChange]) -> Section:
    blocks = [Words(text.difference(result), "note"), *_capped(text.changed_tensors(changes))]
    return Section(f"Diff: {result.a} → {result.b}", blocks)


def scores(result: Scores) -> Section:
    verdict, samples = Words(result.verdict, score_text.severity(result)), Table(_UNTITLED, score_text.samples(result))
    return Section(f"Score: {result.name}", [verdict, score_text.table(result), *_capped(samples), *result.findings])


def plan(result: Plan) -> Section:
    blocks: list[Block] = [Words(result.description), fit_text.table(result), Words(result.evidence), *result.findings]
    if result.advice:
        blocks += (Words(result.advice.words, "ok"), CodeBlock(result.advice.python))
    return Section(f"Fit: {result.name}", blocks)


def run(saved: SavedRun, name: str = "") -> Section:
    """Its command says which model and which settings it had."""
    label = f" “{name}”" if name else ""
    if not (sweep := saved.sweep):
        device, steps = saved.measured[0].device, fit_text.by_name(saved.measured)
        blocks: list[Block] = [CodeBlock(saved.command), fit_text.measured_table("", steps)]
        return Section(f"Steps{label}, measured on {device.id} ({device.name})", blocks)
    blocks = [CodeBlock(saved.command), sweep_text.table(sweep), *sweep.findings]
    if not has_error(sweep.findings):
        advice, reason = sweep_text.verdict(sweep)
        blocks += (Words(advice, "ok" if sweep.recommended else "warning"), Words(reason))
        blocks += [CodeBlock(sweep_text.python(sweep.recommended))] if sweep.recommended else []
    return Section(f"Sweep{label}: {sweep_text.title(sweep.setup)}", blocks)


def setup(identity: Identity | None = None) -> Section:
    """What the reader of a bug report asks for first."""
    rows = [
        ("Weighbridge", f"{text.version()}, on {platform.platform()}"),
        ("Written", f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z}"),
    ]
    if identity:
        packages = ", ".join(f"{name} {version}" for name, version in identity.packages.items() if version)
        rows += [("Device", identity.device), ("Engine", f"Python {identity.python}, {packages}")]
    return Section("Setup", [Table(_UNTITLED, rows), *(identity.findings if identity else ())])
