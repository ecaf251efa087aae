"""Asks the planner for a change with which a run that ran out of memory would fit. This module needs torch."""

from dataclasses import replace
from functools import partial
from typing import Any

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.options import validate_options
from weighbridge.engine.api.requests import Fit
from weighbridge.engine.checkpoints.file_names import MODEL_CONFIG
from weighbridge.engine.checkpoints.limits import require_buildable
from weighbridge.engine.training.plan import alternatives, hardware, wording
from weighbridge.engine.training.plan.planner import Planner
from weighbridge.engine.training.run import Run
from weighbridge.engine.util.units import format_size

from .wording import Search, sentences

_RETURN_FREED_MEMORY = "On Linux, also set MALLOC_MMAP_THRESHOLD_=65536, or the heap keeps memory that tensors free."


def would_fit(config: dict[str, Any], settings: dict[str, Any], *, is_tiled: bool, reached_bytes: int) -> Job[Search]:
    """Return a note with the cheapest change that makes a run fit. `reached_bytes` is the most that it ever held."""
    require_buildable(config, MODEL_CONFIG)
    request = replace(Fit(**settings), lora_targets=tuple(settings.get("lora_targets", ())))
    validate_options(request)
    run = replace(Run.of(request, config, hardware.card_for(request)), tiled=is_tiled)
    planner = Planner(config)
    search = partial(_search, planner, run, reached_bytes)
    return (yield from planner.in_background("Searching for settings that fit", search))


def _search(planner: Planner, run: Run, reached_bytes: int) -> Search:
    needed_bytes = planner.footprint(run).needed_bytes
    about_the_heap = None if run.card else _RETURN_FREED_MEMORY
    as_it_was = f"As it was ({wording.describe(run)}), the run needs {format_size(needed_bytes)}"
    if planner.every_batch_fits(run, with_room=True):
        # It did not fit, so less was available than the device has. Only what the run held is certain.
        run = replace(run, budget_bytes=reached_bytes + (run.card.context_bytes if run.card else 0))
        if not reached_bytes or planner.every_batch_fits(run, with_room=True):
            message = f"{as_it_was} by `fit`'s plan, which should have fitted."
            remedy = "Look for memory that the plan does not count, such as a second model, generation or kept outputs."
            return Search(Finding("note", Code.NOT_MODELLED, None, message, sentences(remedy, about_the_heap)))
    as_it_was = f"{as_it_was}, and had room for {format_size(run.budget_bytes or 0)}."
    if not (changes := next(alternatives.search(planner, run), None)):
        message = f"{as_it_was} No change of settings that `fit` knows makes it fit."
        remedy = "Use a smaller model, or a device with more memory."
        return Search(Finding("note", Code.DOES_NOT_FIT, None, message, remedy))
    changed_bytes = planner.footprint(alternatives.apply(run, changes)).needed_bytes
    these = "these changes" if len(changes) > 1 else "this change"
    message = f"{as_it_was} With {these} it would fit, in {format_size(changed_bytes)}."
    remedy = sentences(*(f"{change.adjustment.words}." for change in changes), about_the_heap)
    settings = {name: value for change in changes for name, value in change.settings.items()}
    return Search(Finding("note", Code.WOULD_FIT, None, message, remedy), settings | {"budget_bytes": run.budget_bytes})
