"""Words and tables for an explained run, which the terminal and reports share."""

from collections.abc import Iterator, Sequence
from typing import Any

from weighbridge.engine.api.results.monitoring import DevicePeaks, Explanation, Holder, StepColumns
from weighbridge.engine.util.units import format_size

from .blocks import Block, Paragraph, Section, Table

_LAST_STEPS = 5
_MAX_HOLDERS = 10
_UNKNOWN = "-"


def severity(explanation: Explanation) -> str:
    """Return the severity of the verdict: error, warning or ok."""
    present = {finding.severity for finding in explanation.findings}
    return next((each for each in ("error", "warning") if each in present), "ok")


def step_rows(steps: StepColumns) -> Iterator[dict[str, Any]]:
    """Yield each step as it appears in JSON. `peak_bytes` is the highest of its phases' `peaks`."""
    for row, step in enumerate(steps.step):
        peaks = {phase: int(peak) for phase, column in steps.peaks.items() if (peak := column[row]) is not None}
        yield {
            "step": step,
            "loss": steps.loss[row],
            "gradient_norm": steps.gradient_norm[row],
            "seconds": steps.seconds[row],
            "tokens": None if (tokens := steps.tokens[row]) is None else int(tokens),
            "peak_bytes": max(peaks.values(), default=None),
            "peaks": peaks,
        }


def tables(explanation: Explanation, steps: Sequence[dict[str, Any]]) -> list[Table]:
    """Return the tables that have rows: the last steps, the devices, and each device's holders.

    A table's first column names its rows, and the others are figures.
    """
    every = [_steps_table(steps[-_LAST_STEPS:]), _devices_table(explanation), *map(_holders_table, explanation.devices)]
    return [table for table in every if table.rows]


def section(explanation: Explanation, steps: Sequence[dict[str, Any]] = ()) -> Section:
    """Build a report's section. `steps` are the run's last steps, from `step_rows`."""
    verdict = Paragraph(explanation.verdict, severity(explanation))
    blocks: list[Block] = [verdict, *explanation.findings, *tables(explanation, steps)]
    return Section(f"{explanation.kind.capitalize()}: {explanation.name}", blocks)


def holder_place(holder: Holder) -> str:
    """Name a line of code, such as `train.py:40 in forward`."""
    if holder.file is None:
        return holder.function or "No line of Python was recorded"
    return f"{holder.file}:{holder.line}" + (f" in {holder.function}" if holder.function else "")


def _steps_table(steps: Sequence[dict[str, Any]]) -> Table:
    formats = {"step": ",", "loss": ".4g", "gradient_norm": ".4g", "seconds": ".3g", "tokens": ","}
    rows = [
        (
            *(_UNKNOWN if step[name] is None else format(step[name], spec) for name, spec in formats.items()),
            _size(step["peak_bytes"]),
        )
        for step in steps
    ]
    return Table(("Last steps", "Loss", "Gradient norm", "Seconds", "Tokens", "Peak"), rows)


def _devices_table(explanation: Explanation) -> Table:
    rows = [
        (
            f"{each.index}: {each.name}" if each.name else str(each.index),
            *map(_size, (each.peak_allocated_bytes, each.peak_reserved_bytes, each.total_bytes)),
        )
        for each in explanation.devices
    ]
    figures = ("Allocated", "Reserved") if explanation.kind == "log" else ("Peak allocated", "Peak reserved")
    return Table(("Device", *figures, "Memory"), rows)


def _holders_table(device: DevicePeaks) -> Table:
    rows = [(holder_place(each), _size(each.size_bytes), f"{each.blocks:,}") for each in device.holders[:_MAX_HOLDERS]]
    return Table((f"Held at the peak of device {device.index}", "Size", "Blocks"), rows)


def _size(size_bytes: int | None) -> str:
    return _UNKNOWN if size_bytes is None else format_size(size_bytes)
