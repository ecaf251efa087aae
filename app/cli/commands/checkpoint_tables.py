"""What is known of a checkpoint, laid out for a terminal."""

import math
from collections.abc import Sequence

from rich.console import Console

from weighbridge.app.cli.terminal import bars, by_layer, findings, line, table
from weighbridge.app.present import text
from weighbridge.engine.api.results.adapters import Spectrum
from weighbridge.engine.api.results.analysis import Difference, LayerSurvey, TensorChange, TensorStatistics
from weighbridge.engine.api.results.checkpoints import Inspection, SamplePaths, TensorInfo, Written
from weighbridge.engine.api.results.machine import Resident
from weighbridge.engine.util.units import format_shape, format_size, plural


def inspection(console: Console, result: Inspection, tensors: Sequence[TensorInfo]) -> None:
    line(console, result.name, "bold")
    for label, value in text.summary(result):
        line(console, f"  {label:<14}{value}")
    if result.assumed:
        line(console, f"  {'Assumed':<14}{text.assumptions(result.assumed)}")
    parts = ((p.file, format_size(p.size_bytes), f"{p.tensor_count:,}", p.fault or "ok") for p in result.parts)
    table(console, ("Part", "Size", "Tensors", "Header"), parts, right=(1, 2))
    if tensors:
        rows = (
            (t.name, format_shape(t.shape), t.dtype, "tied" if t.tied_to else format_size(t.size_bytes))
            for t in tensors
        )
        table(console, ("Tensor", "Shape", "Type", "Size"), rows, right=(3,))
    if result.findings:
        line(console)
        findings(console, result.findings)


def statistics(console: Console, result: TensorStatistics) -> None:
    line(console, f"{result.name}  {result.dtype} {format_shape(result.shape)}", "bold")
    for label, value in text.figures(result):
        line(console, f"  {label:<14}{value}")
    if result.min is not None:
        line(console)
        line(console, f"  {result.min:.3g} {bars([math.log1p(count) for count in result.histogram])} {result.max:.3g}")
        line(console, "  Counts are on a log scale.", "italic")


def survey(console: Console, result: LayerSurvey) -> None:
    findings(console, result.findings)
    by_layer(console, "Norm", result.norm)
    by_layer(console, "Largest value", result.largest)


def difference(console: Console, result: Difference, changes: Sequence[TensorChange]) -> None:
    line(console, f"{result.a} → {result.b}", "bold")
    if (changed := text.changed_tensors(changes)).rows:
        table(console, *changed)
    if any(point.value for point in result.by_layer):
        by_layer(console, "Relative change", result.by_layer)
    line(console)
    line(console, text.difference(result), "bold")


def written(console: Console, result: Written) -> None:
    findings(console, result.findings)
    if result.assumed:
        line(console, f"No file states these, so they were assumed: {text.assumptions(result.assumed)}.", "yellow")
        line(console, "If one is wrong, run this again with --set KEY=VALUE --force.", "italic")
    line(console, text.written(result), "green")


def resident(console: Console, result: Resident) -> None:
    tensors = plural(result.tensor_count, "tensor")
    line(console, f"Loaded {tensors}, {format_size(result.size_bytes)}, onto {result.device}.", "green")


def spectrum(console: Console, result: Spectrum) -> None:
    line(console, result.module, "bold")
    line(console, f"  {text.spectrum(result)}")
    values = result.singular_values
    line(console, f"  {values[0]:.3g} {bars(values)} {values[-1]:.3g}")


def sample(console: Console, paths: SamplePaths) -> None:
    line(console, f"model           {paths.model}")
    line(console, f"sound adapter   {paths.sound_adapter}")
    line(console, f"broken adapter  {paths.broken_adapter}")
    line(console, f"text to score   {paths.text}")
