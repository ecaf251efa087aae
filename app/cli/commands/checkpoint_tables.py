"""Prints the results of the checkpoint commands on a terminal."""

import math
from collections.abc import Sequence

from rich.console import Console

from weighbridge.app.cli.terminal import print_by_layer, print_findings, print_line, print_table, sparkline
from weighbridge.app.present import text
from weighbridge.engine.api.results.analysis import Difference, LayerSurvey, TensorChange, TensorStatistics
from weighbridge.engine.api.results.checkpoints import Inspection, SamplePaths, TensorInfo, WrittenCheckpoint
from weighbridge.engine.api.results.machine import LoadedWeightsInfo
from weighbridge.engine.util.units import format_shape, format_size, plural


def print_inspection(console: Console, result: Inspection, tensors: Sequence[TensorInfo]) -> None:
    print_line(console, result.name, "bold")
    for label, value in text.summary(result):
        print_line(console, f"  {label:<14}{value}")
    if result.assumed:
        print_line(console, f"  {'Assumed':<14}{text.assumed_values(result.assumed)}")
    shard_rows = (
        (shard.file, format_size(shard.size_bytes), f"{shard.tensor_count:,}", shard.fault or "ok")
        for shard in result.parts
    )
    print_table(console, ("Shard", "Size", "Tensors", "Header"), shard_rows, right_aligned=(1, 2))
    if tensors:
        print_table(console, ("Tensor", "Shape", "Type", "Size"), map(_tensor_row, tensors), right_aligned=(3,))
    if result.findings:
        print_line(console)
        print_findings(console, result.findings)


def _tensor_row(tensor: TensorInfo) -> tuple[str, ...]:
    size = "tied" if tensor.tied_to else format_size(tensor.size_bytes)
    return tensor.name, format_shape(tensor.shape), tensor.dtype, size


def print_statistics(console: Console, result: TensorStatistics) -> None:
    print_line(console, f"{result.name}  {result.dtype} {format_shape(result.shape)}", "bold")
    for label, value in text.statistics_rows(result):
        print_line(console, f"  {label:<14}{value}")
    if result.min is not None:
        histogram = sparkline([math.log1p(count) for count in result.histogram])
        print_line(console)
        print_line(console, f"  {result.min:.3g} {histogram} {result.max:.3g}")
        print_line(console, "  The histogram's counts are on a log scale.", "italic")


def print_survey(console: Console, result: LayerSurvey) -> None:
    print_findings(console, result.findings)
    print_by_layer(console, "Norm", result.norm)
    print_by_layer(console, "Largest value", result.largest)


def print_difference(console: Console, result: Difference, changes: Sequence[TensorChange]) -> None:
    print_line(console, f"{result.a} → {result.b}", "bold")
    if (changed := text.changed_tensors_table(changes)).rows:
        print_table(console, *changed)
    if any(point.value for point in result.by_layer):
        print_by_layer(console, "Relative change", result.by_layer)
    print_line(console)
    print_line(console, text.difference_summary(result), "bold")


def print_written(console: Console, result: WrittenCheckpoint) -> None:
    print_findings(console, result.findings)
    if result.assumed:
        values = text.assumed_values(result.assumed)
        print_line(console, f"No file gives these config values, so they were assumed: {values}.", "yellow")
        print_line(
            console, "If an assumed value is wrong, run the command again with --set KEY=VALUE --force.", "italic"
        )
    print_line(console, text.written_summary(result), "green")


def print_loaded(console: Console, result: LoadedWeightsInfo) -> None:
    tensors = plural(result.tensor_count, "tensor")
    print_line(console, f"Loaded {tensors}, {format_size(result.size_bytes)}, onto {result.device}.", "green")


def print_sample_paths(console: Console, paths: SamplePaths) -> None:
    print_line(console, f"model            {paths.model}")
    print_line(console, f"healthy adapter  {paths.sound_adapter}")
    print_line(console, f"broken adapter   {paths.broken_adapter}")
    print_line(console, f"text to score    {paths.text}")
    print_line(console, f"run that died    {paths.recording}")
