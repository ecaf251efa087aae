"""Each kind of result, as a section of a report."""

import platform
from collections.abc import Sequence
from datetime import datetime

from ...engine.findings import has_error
from ...engine.results import (
    CheckReport,
    Difference,
    Identity,
    Inspection,
    Measurement,
    Plan,
    Scores,
    SweepReport,
    TensorChange,
)
from .. import fit_text, sweep_text, text
from .blocks import Block, Code, Section, Table, Words

_MOST_ROWS = 100


def _table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> list[Block]:
    rest = [Words(f"And {len(rows) - _MOST_ROWS:,} more, which the command lists.")] * (len(rows) > _MOST_ROWS)
    return [Table(headers, rows[:_MOST_ROWS]), *rest] if rows else []


def checkpoint(inspection: Inspection | None, report: CheckReport | None) -> Section:
    """Of the two, one is enough."""
    subject = report or inspection
    assert subject
    blocks: list[Block] = [Table(("", ""), [("Path", subject.path), *(text.summary(inspection) if inspection else ())])]
    blocks.append(Words(*reversed(text.verdict(report))) if report else Words("Its values are unchecked.", "note"))
    blocks += subject.findings[:_MOST_ROWS]
    if report:
        bad = [(each.tensor, text.bad_values(each), each.file) for each in report.non_finite]
        blocks += _table(("Tensor", "Bad values", "File"), bad)
    if report and report.adapter:
        rows = [
            (f"{each.name} {each.version}", text.OUTCOMES[each.outcome][1], ", ".join(each.reasons))
            for each in report.adapter.runtimes
        ]
        blocks += _table(("Runtime", "Outcome", "Because of"), rows)
    return Section(f"{subject.kind.capitalize()}: {subject.name}", blocks)


def difference(result: Difference, changes: Sequence[TensorChange]) -> Section:
    rows = [(each.name, each.status, text.change(each)) for each in changes if each.status != "same"]
    blocks = [Words(text.difference(result), "note"), *_table(("Tensor", "Status", "Change"), rows)]
    return Section(f"Diff: {result.a} → {result.b}", blocks)


def scores(result: Scores) -> Section:
    return Section(
        f"Score: {result.name}",
        [
            Words(result.verdict, "error" if has_error(result.findings) else "note"),
            Table((f"{result.tokens:,} tokens", "Loss", "NLL", "Perplexity"), fit_text.marks(result)),
            *_table(("", ""), fit_text.samples(result)),
            *result.findings,
        ],
    )


def plan(result: Plan) -> Section:
    table = Table(("At the peak", "Stock", "Tiled"), fit_text.rows(result))
    blocks: list[Block] = [Words(result.description), table, Words(result.evidence), *result.findings]
    blocks += (Words(result.advice.words, "ok"), Code(result.advice.python)) if result.advice else ()
    return Section(f"Fit: {result.name}", blocks)


def measured(steps: Sequence[Measurement]) -> Section:
    table = Table(("", *map(fit_text.name, steps)), fit_text.measured_rows(steps))
    return Section(f"Measured on {steps[0].device.id} ({steps[0].device.name})", [table])


def sweep(result: SweepReport) -> Section:
    advice, reason = sweep_text.verdict(result)
    blocks: list[Block] = [Table(sweep_text.HEADERS, sweep_text.rows(result)), *result.findings]
    if not has_error(result.findings):
        blocks += (Words(advice, "ok" if result.recommended else "warning"), Words(reason))
    blocks += [Code(sweep_text.python(result.recommended))] if result.recommended else []
    return Section(f"Sweep: {sweep_text.title(result.setup)}", blocks)


def setup(identity: Identity | None = None) -> Section:
    """What the reader of a bug report asks for first."""
    rows = [
        ("Weighbridge", f"{text.version()}, on {platform.platform()}"),
        ("Written", f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z}"),
    ]
    if identity:
        packages = ", ".join(f"{name} {version}" for name, version in identity.packages.items() if version)
        rows += [("Device", identity.device), ("Engine", f"Python {identity.python}, {packages}")]
    return Section("Setup", [Table(("", ""), rows), *(identity.findings if identity else ())])
