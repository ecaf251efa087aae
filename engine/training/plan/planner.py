"""Predicts runs of one model, as part of a job that reports progress and can be cancelled."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, TypeVar

from weighbridge.engine.api.events import Job, Status
from weighbridge.engine.api.results.training import Footprint
from weighbridge.engine.runtime.progress import StopFlag, in_thread
from weighbridge.engine.training.predict.predictor import Predictor, trace_update
from weighbridge.engine.training.run import Run
from weighbridge.engine.training.simulate.schedule import lay_out
from weighbridge.engine.training.simulate.simulation import Simulation, possible_error

_T = TypeVar("_T")


class Planner:
    """Predicts the memory of training runs of one model, and caches the simulations.

    Its methods block, so call them through `in_background`. Each checks whether the job was cancelled before it traces.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        self.predictor = Predictor(config)
        self.dataset_batches: Callable[[Run], list[Run]] | None = None
        """Given a run's batch size and length limit, returns a run for each batch that could be the dataset's worst."""
        self._cancelled = StopFlag()
        self._status = Status("Building the model, without its weights")
        self._activity = ""
        self._simulate = lru_cache(maxsize=16)(self._simulate_anew)

    def in_background(self, activity: str, call: Callable[[], _T]) -> Job[_T]:
        """Make a call that uses this planner on another thread. `activity` tells the user what it is for."""
        self._activity = activity
        try:
            return (yield from in_thread(call, lambda: self._status))
        except GeneratorExit:  # The trace that is running is left to finish, so that the worker need not be replaced.
            self._cancelled.set()
            raise

    def footprint(self, run: Run) -> Footprint:
        return self.simulate(run).footprint(run)

    def fits(self, run: Run) -> bool:
        """Return whether the run fits its budget. This is much faster than working out its whole footprint."""
        return self.simulate(run).fits(run)

    def worst_footprint(self, run: Run) -> Footprint:
        """Return the footprint of the dataset's worst batch under these settings, or the run's own if there is none."""
        return max(map(self.footprint, self.batches(run)), key=lambda footprint: footprint.needed_bytes)

    def every_batch_fits(self, run: Run, *, with_room: bool = False) -> bool:
        """Return whether these settings fit, whichever batch comes. `with_room` asks for a verdict above `tight`."""
        budgets = [int((run.budget_bytes or 0) / (1 + possible_error(run)))] * with_room + [run.budget_bytes or 0]
        runs = [replace(batch, budget_bytes=budget) for batch in self.batches(run) for budget in budgets]
        return bool(runs) and all(map(self.fits, runs))

    def batches(self, run: Run) -> list[Run]:
        """Return a run for each batch that could be the worst. There is none if the limit drops every example."""
        return self.dataset_batches(run) if self.dataset_batches else [run]

    def full_batch(self, run: Run) -> Run | None:
        """Return a padded run without its padding, if such a batch may occur and may need more memory.

        Without a flash kernel, it is the mask that makes transformers repeat the keys and values for the efficient one.
        """
        lacks_flash = run.card and (not run.card.abilities.flash_attention or run.dtype == "float32")
        is_at_risk = run.padded and run.attention == "auto" and lacks_flash and not self.dataset_batches
        return replace(run, padded=False) if is_at_risk else None

    def simulate(self, run: Run) -> Simulation:
        """Return the run's simulation. Cards that run the same kernels share one, whatever their memory."""
        self._cancelled.raise_if_cancelled()
        model = "tiled" if run.tiled else "stock"
        self._status = Status(f"{self._activity}: the {model} model, {run.batch:,} × {run.tokens:,} tokens")
        card = run.card and run.card.without_its_size()
        return self._simulate(replace(run, budget_bytes=None, pads_batches=False, offload=run.is_offloaded, card=card))

    def _simulate_anew(self, run: Run) -> Simulation:
        inventory, training = self.predictor.fake_model(run).inventory, self.predictor.trace_training(run)
        evaluation = self.predictor.trace_evaluation(run) if run.eval_batch else None
        schedule = lay_out(run, inventory, training, evaluation, partial(trace_update, run))
        return Simulation(schedule, training.attention, expandable=run.expandable_segments)
