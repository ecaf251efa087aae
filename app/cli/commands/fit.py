"""`fit`."""

import sys
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import typer
from rich.console import Console

from weighbridge.app.cli.options import Dtype, Json, parsed
from weighbridge.app.cli.outputs import Outputs, Replace, Report, Save
from weighbridge.app.cli.runner import attempt, finish, run
from weighbridge.app.cli.terminal import code, findings, line, table
from weighbridge.app.present import fit_text, sections
from weighbridge.app.present.cards import memory_bytes, parse_card
from weighbridge.app.present.command_lines import command_line
from weighbridge.app.storage import settings
from weighbridge.app.storage.saved_runs import SavedRun
from weighbridge.engine.api import requests
from weighbridge.engine.api.errors import WorkerDied
from weighbridge.engine.api.events import Event, StepBegun
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.training import Measurement, Optimizer, Plan, Sharding
from weighbridge.engine.util import units
from weighbridge.engine.util.units import format_count

_Flag = partial(typer.Option, show_default=False)


def _cards() -> list[str]:
    return [name.replace(" ", "-") for name in memory_bytes()]


def fit(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A folder, a config.json or a Hub id. No weights needed.")
    ],
    tokens: Annotated[int, parsed(units.parse_count, "N", "The sequence length, such as 4096 or 16k.")],
    batch: Annotated[int, parsed(units.parse_count, "N", "Sequences on each device.")] = 1,
    dtype: Dtype = None,
    lora_rank: Annotated[int | None, parsed(units.parse_count, "R", "Without it, every weight is trained.")] = None,
    lora_targets: Annotated[Any, parsed(units.parse_names, "NAME,…", "By default all the linear layers.")] = None,
    lora_dropout: Annotated[float, typer.Option(min=0, max=0.99, help="As in LoraConfig.")] = 0.0,
    four_bit: Annotated[bool, _Flag("--four-bit", "--qlora", help="An NF4 base, with nested scales.")] = False,
    float32_weights: Annotated[
        bool, _Flag("--float32-weights", "--prepare-kbit", help="Mixed precision; or prepare_model_for_kbit_training.")
    ] = False,
    autocast: Annotated[bool, _Flag("--autocast", help="As under Trainer's bf16=True.")] = False,
    optimizer: Annotated[Optimizer, typer.Option(help="adamw is torch's, as it comes.")] = "adamw",
    checkpointing: Annotated[bool, _Flag("--checkpointing", help="Gradient checkpointing.")] = False,
    gpus: Annotated[int, typer.Option(min=1, max=100_000, help="How many share the training.")] = 1,
    sharding: Annotated[Sharding, typer.Option(case_sensitive=False, help="How they share it.")] = "ddp",
    budget: Annotated[int | None, parsed(units.parse_size, "SIZE", "One device's memory.")] = None,
    card: Annotated[
        int | None, parsed(parse_card, "NAME", "A GPU, for its memory: 4090, H100, A100-80GB.", choices=_cards)
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda. To plan for a GPU you need not have one.")] = "auto",
    measure: Annotated[bool, _Flag("--measure", help="Also run real steps, stock and tiled.")] = False,
    yes: Annotated[bool, _Flag("--yes", help="Measure even a step that is predicted not to fit.")] = False,
    save: Save = None,
    report_file: Report = None,
    force: Replace = False,
    as_json: Json = False,
) -> None:
    """Predict a training step's memory, as it is and after `patch`."""
    if budget and card:
        raise typer.BadParameter("Give --budget or --card, not both.")
    if save and not measure:
        raise typer.BadParameter("--save keeps measured steps: add --measure, or write the plan with --report.")
    outputs = Outputs(report_file, force, save, checkpoints=[model])
    step = requests.Step(
        model,
        tokens,
        batch,
        dtype,
        lora_rank=lora_rank,
        lora_targets=lora_targets or (),
        lora_dropout=lora_dropout,
        four_bit=four_bit,
        float32_weights=float32_weights,
        autocast=autocast,
        optimizer=optimizer,
        checkpointing=checkpointing,
        device=device,
    )
    target = "cuda" if card and device == "auto" else device
    request = requests.Fit(
        **vars(replace(step, device=target)), gpus=gpus, sharding=sharding, budget_bytes=budget or card
    )
    plan = run(request, as_json=as_json)
    if not measure:
        finish(plan, _show, as_json=as_json, unwritten=outputs.write([sections.plan(plan)]))
    endings = [_measure(requests.Measure(**vars(step), tiled=tiled, insist=yes)) for tiled in (False, True)]
    measured = [each for each in endings if isinstance(each, Measurement)]
    plan = replace(plan, findings=(*dict.fromkeys(e for e in endings if isinstance(e, Finding)), *plan.findings))
    by_name = {"tiled" if each.tiled else "stock": each for each in measured}
    saved = SavedRun(command_line(requests.Measure(**vars(step)), settings.engine()) or "", measured=tuple(measured))
    described = [sections.plan(plan), *([sections.run(saved)] if measured else [])]
    unwritten = outputs.write(described, saved)
    finish(plan, partial(_show, measured=measured), as_json=as_json, unwritten=unwritten, measured=by_name)


def _measure(request: requests.Measure) -> Measurement | Finding:
    begun: list[Measurement] = []

    def listen(event: Event) -> None:
        if isinstance(event, StepBegun):
            begun.append(event.unfinished)

    ending = attempt(request, listen)
    if isinstance(ending, Finding):
        return begun[0] if begun and WorkerDied.ran_out_of_memory(ending) else ending
    if ending.outcome == "skipped" and sys.stdin.isatty() and typer.confirm(fit_text.question(ending), err=True):
        return _measure(replace(request, insist=True))
    return ending


def _show(console: Console, plan: Plan, measured: list[Measurement] | None = None) -> None:
    sizes = f"{format_count(plan.parameters)} parameters, {format_count(plan.trained_parameters)} trained"
    line(console, f"{plan.name}: {sizes}", "bold")
    line(console, plan.description)
    table(console, *fit_text.table(plan), right=(1, 2))
    line(console)
    line(console, plan.evidence, "italic")
    if measured:
        steps = fit_text.by_name(measured)
        table(console, *fit_text.measured_table(f"Measured on {measured[0].device.id}", steps), right=(1, 2))
        for each in measured:
            if each.outcome == "skipped":
                line(console, f"{fit_text.shortage(each)} To try it anyway, add --yes.", "yellow")
    if plan.findings:
        line(console)
        findings(console, plan.findings)
    if plan.advice:
        line(console)
        line(console, plan.advice.words, "bold green")
        code(console, plan.advice.python)
