"""The job that plans a training run's memory from a model's config, and from a dataset's lengths if there is one."""

from dataclasses import replace
from functools import partial

from weighbridge.engine.api.cards import Card
from weighbridge.engine.api.errors import BadRequest, raise_first_error
from weighbridge.engine.api.events import Job, PlanReady, VerdictReached
from weighbridge.engine.api.paths import local_path
from weighbridge.engine.api.requests import Fit
from weighbridge.engine.api.results.training import Plan
from weighbridge.engine.checkpoints.file_names import MODEL_CONFIG
from weighbridge.engine.datasets.collation import collation_for
from weighbridge.engine.datasets.scanning import scan
from weighbridge.engine.datasets.worst_batch import WorstBatch, find_worst_batch
from weighbridge.engine.sources.locate import Source, locate
from weighbridge.engine.sources.model_config import read_model_config
from weighbridge.engine.training.plan import hardware, planning
from weighbridge.engine.training.plan.planner import Planner
from weighbridge.engine.training.run import Run

from .workspace import Workspace


def fit(request: Fit, _: Workspace) -> Job[Plan]:
    source = yield from locate(request.path, "tokenizer" if request.data else "config")
    config, checkpoint = yield from read_model_config(source)
    if checkpoint:
        if checkpoint.kind == "adapter":
            remedy = "Give its base model, and its LoRA rank."
            raise BadRequest(f"{source.name} is an adapter.", file=source.path, remedy=remedy)
        raise_first_error(each for each in checkpoint.findings if each.file == MODEL_CONFIG and not config)
    planner, card = Planner(config), hardware.card_for(request)
    worst = (yield from _worst_batch(request, request.data, source, planner, card)) if request.data else None
    run = Run.of(worst.request if worst else request, config, card)
    plan = yield from planner.in_background("Tracing", lambda: planning.verdict(planner, run, source.name))
    if worst:
        plan = replace(plan, data=worst.data, findings=(*plan.findings, *worst.findings))
    if not request.quick:
        yield VerdictReached(plan)
        plan = yield from planning.with_searches(planner, run, plan, source.address)
    if request.curve:
        yield PlanReady(plan)
        yield from planning.curve(planner, run, plan)
    return plan


def _worst_batch(request: Fit, data: str, source: Source, planner: Planner, card: Card | None) -> Job[WorstBatch]:
    path, config = local_path(data), planner.predictor.config
    # The model is built first, so that impossible settings are refused before a large file is read.
    shortest = Run.of(replace(request, tokens=2), config, card)
    fake = yield from planner.in_background("Tracing", lambda: planner.predictor.fake_model(shortest))
    collation = collation_for(request, card, supports_sdpa=fake.base._supports_sdpa)
    scanned = yield from scan(path, source.folder, source.name, request.trainer)

    def needed_bytes(candidate: Fit) -> int:
        return planner.footprint(Run.of(candidate, config, card)).needed_bytes

    find = partial(find_worst_batch, request, path, scanned, collation, needed_bytes)
    return (yield from planner.in_background("Finding the worst batch", find))
