"""Makes a plan: first the verdict, and then the searches, which take longer."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Job, LengthTraced
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.paths import local_path
from weighbridge.engine.api.requests import MAX_SEQUENCE_TOKENS
from weighbridge.engine.api.results.dataset import DatasetLengths
from weighbridge.engine.api.results.training import Advice, Alternative, Footprint, Plan
from weighbridge.engine.api.results.training_config import TrainingConfig
from weighbridge.engine.training.configs.changes import lines_to_change
from weighbridge.engine.training.configs.loading import load_config_file
from weighbridge.engine.training.configs.tools import interpret
from weighbridge.engine.training.run import Run

from . import alternatives, limits, remarks, wording
from .planner import Planner
from .python_code import python

_CURVE_SIXTEENTHS = (16, 1, 8, 4, 12, 2)  # The ends come first, so that the chart has its shape at once.


def verdict(planner: Planner, run: Run, name: str) -> Plan:
    """Predict the run as it is asked for, with the stock model and with the tiled one."""
    fake = planner.predictor.fake_model(run)
    config = None
    if run.training_config:
        config = interpret(load_config_file(local_path(run.training_config)), planner.predictor.config).result()
    return Plan(
        name=name,
        description=wording.describe(run),
        tokens=run.tokens,
        device="cuda" if run.card else "cpu",
        parameters=fake.parameters,
        trained_parameters=sum(math.prod(weight.shape) for weight in fake.inventory.weights if weight.is_trained),
        budget_bytes=run.budget_bytes,
        stock=planner.footprint(run),
        tiled=planner.footprint(replace(run, tiled=True)),
        advice=None,
        evidence=wording.evidence(run),
        findings=(*remarks.about_the_run(planner, run), *(_about_the_config(config, run) if config else ())),
        card=run.card,
        training_config=config,
    )


def _about_the_config(config: TrainingConfig, run: Run) -> Iterator[Finding]:
    name = Path(config.file).name
    yield from config.findings
    if run.sharding == "fsdp" and run.gpus == 1:
        message = "The config uses FSDP, but this plan is for one GPU, which holds the whole model."
        yield Finding("note", Code.NOT_MODELLED, name, message, "Give the number of GPUs (--gpus on the command line).")
    if config.is_packed and run.tokens < (row_tokens := config.settings.get("tokens", 0)):
        message = f"The config packs examples into rows of {row_tokens:,} tokens, and this plan is for {run.tokens:,}."
        remedy = "Plan at the config's length and without a dataset, unless you change the config too."
        yield Finding("warning", Code.NOT_MODELLED, name, message, remedy)


def with_searches(planner: Planner, run: Run, plan: Plan, address: str, batch: int) -> Job[Plan]:
    """Return the plan with the results of its searches added.

    They are the longest sequence, the largest batch, the cards that fit and, given a budget, the settings that fit it.
    `address` is the model's path or name, as the generated Python code should load it. `batch` is the user's batch
    size, which a dataset's worst batch may fall short of.
    """
    config = plan.training_config
    run = replace(run, pads_batches=config.pads_batches if config else run.padded or plan.data is not None)
    stock = yield from _with_limits(planner, run, plan.stock)
    tiled = yield from _with_limits(planner, replace(run, tiled=True), plan.tiled)
    plan = replace(plan, stock=stock, tiled=tiled)
    if run.budget_bytes:
        activity, data = "Searching for settings that fit", plan.data
        asked = replace(run, batch=batch, tokens=_longest_kept(data)) if data else run
        advised = yield from planner.in_background(activity, partial(advice, planner, asked, address, data))
        plan = replace(plan, advice=advised)
        if stock.verdict != "fits":
            found = yield from planner.in_background(activity, partial(_alternatives, planner, asked, address, data))
            plan = replace(plan, alternatives=found)
    return replace(plan, findings=(*remarks.about_the_searches(planner.predictor, run, plan), *plan.findings))


def _longest_kept(data: DatasetLengths) -> int:
    """Return the length of the dataset's longest example, once the user's limit has cut it."""
    return min(max(data.percentiles["max"], 2), data.limit_tokens or MAX_SEQUENCE_TOKENS)


def _with_limits(planner: Planner, run: Run, footprint: Footprint) -> Job[Footprint]:
    if run.budget_bytes:
        tokens = yield from planner.in_background(
            "Finding the longest sequence", partial(limits.longest_tokens, planner, run)
        )
        batch = yield from planner.in_background(
            "Finding the largest batch", partial(limits.largest_batch, planner, run)
        )
        footprint = replace(footprint, longest_tokens=tokens, largest_batch=batch)
    if run.card:
        cards = yield from planner.in_background("Trying other cards", partial(limits.cards_that_fit, planner, run))
        footprint = replace(footprint, cards=cards)
    return footprint


def advice(planner: Planner, run: Run, address: str, data: DatasetLengths | None = None) -> Advice | None:
    """Return the settings that fit with the least recomputation, if any do."""
    if not (advised := alternatives.least_recomputation(planner, run)):
        return None
    footprint = planner.worst_footprint(advised)
    code, config = _to_paste(planner, advised, address, data)
    return Advice(
        checkpointing=advised.checkpointing,
        tiled=advised.tiled,
        chunk_tokens=advised.chunk_tokens,
        batch=advised.batch,
        needed_bytes=footprint.needed_bytes,
        words=wording.advice(run, advised, footprint),
        python=code,
        config=config,
        verdict=footprint.verdict or "fits",
        is_unchanged=advised == run,
    )


def _alternatives(planner: Planner, run: Run, address: str, data: DatasetLengths | None) -> tuple[Alternative, ...]:
    found = []
    for changes in alternatives.search(planner, run):
        changed = alternatives.apply(run, changes)
        footprint = planner.worst_footprint(changed)
        names = dict.fromkeys(name for change in changes for name in change.settings if name != "tiled")
        code, config = _to_paste(planner, changed, address, data)
        alternative = Alternative(
            changes=tuple(change.adjustment for change in changes),
            settings={name: getattr(changed, name) for name in names if getattr(changed, name) != getattr(run, name)},
            tiled=changed.tiled,
            needed_bytes=footprint.needed_bytes,
            verdict=footprint.verdict or "fits",
            python=code,
            config=config,
        )
        found.append(alternative)
    return tuple(found)


def _to_paste(planner: Planner, run: Run, address: str, data: DatasetLengths | None) -> tuple[str, str | None]:
    """Return the Python that sets the run up, and the lines to change in the training config if there is one."""
    fake = planner.predictor.fake_model(run)
    if data and run.tokens == _longest_kept(data):  # That is the dataset's length, and the user's limit can stay.
        run = replace(run, tokens=data.limit_tokens or MAX_SEQUENCE_TOKENS)
    file = load_config_file(local_path(run.training_config)) if run.training_config else None
    return python(run, address, fake), lines_to_change(file, run, planner.predictor.config) if file else None


def curve(planner: Planner, run: Run, plan: Plan) -> Job[None]:
    """Yield the memory that the run needs at a range of sequence lengths, stock and tiled, for the chart.

    The lengths are fixed fractions of a power of two, so that their cached traces can be reused after the user makes a
    small change to the run.
    """
    end = min(
        1 << int(1.2 * max(plan.tokens, plan.tiled.longest_tokens or 0)).bit_length(), limits.max_tokens(planner, run)
    )
    for tokens in dict.fromkeys(max(end * share // 16, 2) for share in _CURVE_SIXTEENTHS):
        for tiled in (False, True):
            point = partial(planner.footprint, replace(run, tokens=tokens, tiled=tiled))
            yield LengthTraced(
                tiled, tokens, (yield from planner.in_background("Drawing the curve", point)).needed_bytes
            )
