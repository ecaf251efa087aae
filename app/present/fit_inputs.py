"""Text and tables for what a plan took from the user's own files: a training config and a dataset."""

from collections.abc import Iterable
from pathlib import PureWindowsPath

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.dataset import DatasetLengths
from weighbridge.engine.api.results.training_config import TrainingConfig
from weighbridge.engine.util.units import plural

from .blocks import Table

_PERCENTILE_LABELS = {"min": "Shortest", "p50": "Median", "p90": "90%", "p99": "99%", "max": "Longest"}


def file_name(path: str) -> str:
    """Return the last part of a path, which may be from an engine on another operating system."""
    return PureWindowsPath(path).name


def config_title(config: TrainingConfig) -> str:
    return f"{file_name(config.file)} ({config.tool})"


def taken_table(config: TrainingConfig) -> Table:
    """Return the settings that were taken from a config: first the file's own, and then the tool's defaults."""
    ordered = sorted(config.taken, key=lambda each: each.is_default)
    rows = [(each.key, f"{each.value} (default)" if each.is_default else each.value) for each in ordered]
    return Table((f"Read from {config_title(config)}", "Value"), rows)


def unmodelled_table(config: TrainingConfig) -> Table:
    """Return a table of the training config's settings that affect memory but that the prediction does not model."""
    rows = [(f"{each.key}: {each.value}", each.effect) for each in config.unmodelled]
    return Table(("Not modelled", "Effect on the real run"), rows)


def dataset_title(data: DatasetLengths) -> str:
    return f"{file_name(data.file)}: {plural(data.examples, 'example')}, {plural(data.total_tokens, 'token')}"


def lengths_table(data: DatasetLengths) -> Table:
    """Return the percentiles of the examples' lengths, before any cut."""
    labels = (_PERCENTILE_LABELS.get(name, name) for name in data.percentiles)
    return Table(("Length", *labels), [("Tokens", *(f"{tokens:,}" for tokens in data.percentiles.values()))])


def cut_off(data: DatasetLengths) -> str:
    """Say how much of the dataset the length limit cuts off."""
    dropped = ""
    if data.dropped_examples:
        dropped = f" TRL leaves out {plural(data.dropped_examples, 'example')} whose prompt alone fills the limit."
    if not (data.limit_tokens and data.cut_examples):
        return dropped.strip() or "Nothing is cut off."
    return (
        f"The limit of {data.limit_tokens:,} tokens shortens {plural(data.cut_examples, 'example')} "
        f"({_percentage(data.cut_examples, data.examples)}), and cuts off {plural(data.cut_tokens, 'token')} "
        f"({_percentage(data.cut_tokens, data.total_tokens)}).{dropped}"
    )


def _percentage(part: int, whole: int) -> str:
    return f"{part / whole:.1%}" if 1000 * part >= whole else "under 0.1%"


def worst_batch(data: DatasetLengths) -> str:
    """Return a sentence on the batch that the plan is for."""
    lengths = data.worst_batch_lengths
    sentence = f"The plan is for the worst batch, {len(lengths):,} × {plural(data.worst_batch_tokens, 'token')}"
    if set(lengths) <= {data.worst_batch_tokens}:
        return f"{sentence}."
    return f"{sentence}, in which the shortest sequence is padded from {plural(min(lengths), 'token')}."


def dataset_sentences(data: DatasetLengths, findings: Iterable[Finding]) -> list[str]:
    """Return sentences on how much of the dataset the length limit cuts off, and on the dataset's worst batch.

    The first sentence is left out if one of `findings`, which are shown alongside, already reports the truncation.
    """
    is_said = any(each.code == Code.DATA_CUT_OFF for each in findings)
    return [worst_batch(data)] if is_said else [cut_off(data), worst_batch(data)]
