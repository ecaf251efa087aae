"""Scores a base model and then a training run's checkpoints, one at a time, on one tokenised text."""

from dataclasses import replace
from functools import partial

from weighbridge.engine.adapters.adapter import Adapter
from weighbridge.engine.api.codes import Trait
from weighbridge.engine.api.errors import OutOfMemory, WeighbridgeError, raise_first_error
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import ScoreRun
from weighbridge.engine.api.results.scoring import CheckpointScores, ModelScores
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.runtime.progress import with_single_status

from .inputs import open_scorable_adapter
from .loading import load_adapter, load_base, match_vocabulary
from .model_loss import measure_loss
from .scoring_thread import ScoringThread
from .shared_base import SharedBase
from .tokenising import TokenisedText
from .verdict import non_finite_output


class RunEvaluator:
    """Holds the base model while a run's `count` checkpoints are scored. Close it to free that model."""

    def __init__(self, request: ScoreRun, model: Checkpoint, text: TokenisedText, count: int) -> None:
        self._text, self._label_smoothing, self._count = text, request.label_smoothing, count
        self._base = SharedBase(partial(load_base, request, model))
        self._thread = ScoringThread(request.device, len(text.sequences), model_count=1 + count)

    def close(self) -> None:
        self._base.release()

    def score_base(self, vocabulary_of: Adapter | None) -> Job[ModelScores]:
        """Score the base model, with as many tokens as that adapter has. Raise if its output is not finite."""

        def work() -> ModelScores:
            match_vocabulary(model := self._base.copy_for(), vocabulary_of, self._text)
            self._thread.report(0, "Scoring the base model")
            return measure_loss(model, self._text, self._label_smoothing, self._thread.finish_sequence)

        scores = yield from self._thread.run(work)
        raise_first_error(non_finite_output(scores, None))
        return scores

    def score_checkpoint(
        self, checkpoint: CheckpointScores, number: int
    ) -> Job[tuple[CheckpointScores, list[Finding]]]:
        """Return checkpoint `number`, counted from 1, with its scores and its findings, or else marked as skipped."""
        self._thread.report(number, f"Scoring {checkpoint.name} ({number} of {self._count})")
        try:
            opening = open_scorable_adapter(checkpoint.path)
            adapter, findings = yield from with_single_status(opening, self._thread.latest)
            raise_first_error(each for each in findings if each.has(Trait.NON_FINITE))
            scores = yield from self._thread.run(partial(self._score_adapter, adapter))
            raise_first_error(non_finite_output(None, scores))
        except OutOfMemory:
            raise
        except WeighbridgeError as error:
            return replace(checkpoint, skipped=error.finding), []
        return replace(checkpoint, loss=scores.loss, nll=scores.nll, perplexity=scores.perplexity), findings

    def _score_adapter(self, adapter: Adapter) -> ModelScores:
        match_vocabulary(model := self._base.copy_for(adapter), adapter, self._text)
        model = load_adapter(model, adapter)
        return measure_loss(model, self._text, self._label_smoothing, self._thread.finish_sequence)
