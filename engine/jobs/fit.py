"""The job that plans a training run's memory from a model's config, and from a dataset's lengths if there is one."""

from dataclasses import replace

from weighbridge.engine.api.errors import BadRequest, raise_first_error
from weighbridge.engine.api.events import Job, PlanReady, VerdictReached
from weighbridge.engine.api.requests import Fit
from weighbridge.engine.api.results.training import Plan
from weighbridge.engine.checkpoints.file_names import MODEL_CONFIG
from weighbridge.engine.sources.locate import locate
from weighbridge.engine.sources.model_config import read_model_config
from weighbridge.engine.training.plan import hardware, planning
from weighbridge.engine.training.plan.dataset_batch import worst_batch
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
    worst = (yield from worst_batch(request, request.data, source, planner, card)) if request.data else None
    run = Run.of(worst.request if worst else request, config, card)
    plan = yield from planner.in_background("Tracing", lambda: planning.verdict(planner, run, source.name))
    if worst:
        plan = replace(plan, data=worst.data, findings=(*plan.findings, *worst.findings))
    if not request.quick:
        yield VerdictReached(plan)
        plan = yield from planning.with_searches(planner, run, plan, source.address, request.batch)
    if request.curve:
        yield PlanReady(plan)
        yield from planning.curve(planner, run, plan)
    return plan
