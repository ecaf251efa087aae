"""Finds the batch of a user's dataset that needs the most memory."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from weighbridge.engine.api.cards import Card
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import BadRequest
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.paths import local_path
from weighbridge.engine.api.requests import MAX_SEQUENCE_TOKENS, Fit
from weighbridge.engine.datasets.collation import collation_for
from weighbridge.engine.datasets.scanning import scan
from weighbridge.engine.datasets.worst_batch import WorstBatch, find_worst_batch, possible_requests
from weighbridge.engine.sources.locate import Source
from weighbridge.engine.training.configs.loading import load_config_file
from weighbridge.engine.training.configs.tools import interpret
from weighbridge.engine.training.run import Run

from .planner import Planner


def worst_batch(request: Fit, data: str, source: Source, planner: Planner, card: Card | None) -> Job[WorstBatch]:
    """Tokenise the file at `data` with the tokenizer of `source`, and predict each batch that could be the worst.

    The planner keeps the lengths, since another batch size or length limit has another worst batch. A config's own
    dataset may need that tool's templates or tokenizer, so one that cannot be counted gives a warning, not an error.
    """
    path, config = local_path(data), planner.predictor.config
    # The model is built first, so that impossible settings are refused before a large file is read.
    shortest = Run.of(replace(request, tokens=2), config, card)
    fake = yield from planner.in_background("Tracing", lambda: planner.predictor.fake_model(shortest))
    supports_sdpa = fake.base._supports_sdpa
    collation = collation_for(request, card, supports_sdpa=supports_sdpa)
    try:
        scanned = yield from scan(path, source.folder, source.name, request.trainer)
    except BadRequest as error:
        if request.tokens == MAX_SEQUENCE_TOKENS or not _is_the_configs_dataset(request, path, config):
            raise
        message = f"The config's dataset could not be counted, so every sequence is planned at the full length. {error}"
        return WorstBatch(request, None, (Finding("warning", Code.NOT_MODELLED, path.name, message, error.remedy),))

    def needed_bytes(candidate: Fit) -> int:
        return planner.footprint(Run.of(candidate, config, card)).needed_bytes

    def batches(run: Run) -> list[Run]:
        changed = replace(request, batch=run.batch, tokens=run.tokens, attention=run.attention)
        found = possible_requests(changed, scanned, collation_for(changed, card, supports_sdpa=supports_sdpa))
        return [replace(run, batch=each.batch, tokens=each.tokens, padded=each.padded) for each in found]

    planner.dataset_batches = batches
    find = partial(find_worst_batch, request, path, scanned, collation, needed_bytes)
    return (yield from planner.in_background("Finding the worst batch", find))


def _is_the_configs_dataset(request: Fit, path: Path, model_config: dict[str, Any]) -> bool:
    if not request.training_config:
        return False
    named = interpret(load_config_file(local_path(request.training_config)), model_config).settings.get("data")
    return named is not None and local_path(named) == path
