"""Prints a plan."""

from rich.console import Console

from weighbridge.app.cli.terminal import print_code, print_findings, print_line, print_table
from weighbridge.app.present import fit_text
from weighbridge.engine.api.results.training import Measurement, Plan
from weighbridge.engine.util.units import format_count


def print_plan(console: Console, plan: Plan, measurements: tuple[Measurement, ...] = ()) -> None:
    sizes = f"{format_count(plan.parameters)} parameters, {format_count(plan.trained_parameters)} trained"
    print_line(console, f"{plan.name}: {sizes}", "bold")
    print_line(console, plan.description)
    print_table(console, *fit_text.table(plan), right_aligned=(1, 2))
    print_line(console)
    print_line(console, plan.evidence, "italic")
    if measurements:
        table = fit_text.measured_table(
            f"Measured on {measurements[0].device.id}", fit_text.by_variant_name(measurements)
        )
        print_table(console, *table, right_aligned=(1, 2))
        for measurement in measurements:
            if measurement.outcome == "skipped":
                print_line(console, f"{fit_text.memory_shortfall(measurement)} To try it anyway, add --yes.", "yellow")
    if plan.findings:
        print_line(console)
        print_findings(console, plan.findings)
    if plan.advice:
        print_line(console)
        print_line(console, plan.advice.words, "bold green")
        print_code(console, plan.advice.python)
