"""Prints a plan: the verdict, its figures, what was read from the user's files, and what to change."""

import textwrap
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from weighbridge.app.cli.terminal import print_code, print_findings, print_line, print_table, sparkline
from weighbridge.app.present import fit_advice, fit_inputs, fit_text, fit_verdict
from weighbridge.app.present.text import SYMBOLS, printable
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.dataset import DatasetLengths
from weighbridge.engine.api.results.training import Measurement, Plan
from weighbridge.engine.api.results.training_config import TrainingConfig

_STYLES = {"ok": "bold green", "warning": "bold yellow", "error": "bold red", "note": "bold"}


def print_plan(console: Console, plan: Plan, measurements: tuple[Measurement, ...] = ()) -> None:
    _print_verdict(console, plan)
    print_line(console)
    _print_prose(console, fit_text.model_title(plan), "bold")
    _print_prose(console, plan.description)
    print_table(console, *fit_text.table(plan), right_aligned=(1, 2))
    print_line(console)
    _print_prose(console, plan.evidence, "italic")
    _print_facts(console, fit_verdict.limits(plan) + fit_verdict.other_cards(plan))
    if measurements:
        _print_measurements(console, measurements)
    if plan.training_config:
        _print_config(console, plan.training_config)
    if plan.data:
        _print_dataset(console, plan.data, plan.findings)
    if plan.findings:
        print_line(console)
        print_findings(console, plan.findings)
    _print_suggestions(console, fit_advice.suggestions(plan))


def _print_verdict(console: Console, plan: Plan) -> None:
    stock, tiled = fit_verdict.verdict_clauses(plan)
    sentence = Text.assemble(
        (f"{SYMBOLS[stock.severity]} {printable(stock.text)} ", _STYLES[stock.severity]),
        (tiled.text, _STYLES[tiled.severity]),
    )
    console.print(sentence, soft_wrap=not console.is_terminal)


def _print_prose(console: Console, prose: str, style: str = "", prefix: str = "") -> None:
    """Print sentences after a prefix. A terminal gets them wrapped between words, and a pipe gets one line to grep."""
    lines = [prefix + prose]
    if console.is_terminal:
        indent = " " * len(prefix)
        wrapper = textwrap.TextWrapper(console.width, prefix, indent, break_long_words=False, break_on_hyphens=False)
        lines = wrapper.wrap(printable(prose))
    for line in lines:
        print_line(console, line, style)


def _print_facts(console: Console, facts: Sequence[tuple[str, str]]) -> None:
    if facts:
        print_line(console)
        width = max(len(label) for label, _ in facts)
        for label, value in facts:
            _print_prose(console, value, prefix=f"{label:{width}}  ")


def _print_measurements(console: Console, measurements: tuple[Measurement, ...]) -> None:
    table = fit_text.measured_table(f"Measured on {measurements[0].device.id}", fit_text.by_variant_name(measurements))
    print_table(console, *table, right_aligned=(1, 2))
    for measurement in measurements:
        if measurement.outcome == "skipped":
            _print_prose(console, f"{fit_text.memory_shortfall(measurement)} To try it anyway, add --yes.", "yellow")


def _print_config(console: Console, config: TrainingConfig) -> None:
    (heading, _), taken = fit_inputs.taken_table(config)
    print_line(console)
    _print_prose(console, f"{heading}; flags override these", "bold")
    for key, value in taken:
        print_line(console, f"  {key}: {value}")
    (heading, _), unmodelled = fit_inputs.unmodelled_table(config)
    if unmodelled:
        print_line(console)
        print_line(console, heading, _STYLES["warning"])
    for setting, effect in unmodelled:
        _print_prose(console, setting, prefix="  ")
        _print_prose(console, effect, "italic", "    ")


def _print_dataset(console: Console, data: DatasetLengths, findings: Sequence[Finding]) -> None:
    print_line(console)
    _print_prose(console, fit_inputs.dataset_title(data), "bold")
    _print_prose(console, " ".join(fit_inputs.dataset_sentences(data, findings)))
    lengths = fit_inputs.lengths_table(data)
    print_table(console, *lengths, right_aligned=range(1, len(lengths.headers)))
    if data.histogram:
        print_line(console, f"0 |{sparkline([count for _, count in data.histogram])}| {data.histogram[-1][0]:,} tokens")


def _print_suggestions(console: Console, suggestions: list[fit_advice.Suggestion]) -> None:
    """Print each suggestion with the lines to change in the training config, or with Python code if there is none."""
    previous_code = None
    for suggestion in suggestions:
        print_line(console)
        _print_prose(console, suggestion.title, _STYLES[suggestion.severity])
        for change in suggestion.changes:
            _print_prose(console, f"{change.words}. Cost: {change.cost}", prefix="  - ")
        if (code := suggestion.config or suggestion.python) == previous_code:
            print_line(console, "  Use the same code as for the previous suggestion.")
        else:
            print_code(console, code)
        previous_code = code
