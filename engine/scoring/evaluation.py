"""Loads a model, scores it on a tokenised text, then loads its adapter and scores it again."""

from weighbridge.engine.adapters.adapter import Adapter
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.requests import Score
from weighbridge.engine.api.results.scoring import ModelScores
from weighbridge.engine.checkpoints.checkpoint import Checkpoint

from .loading import load_adapter, load_base, match_vocabulary
from .model_loss import score_model
from .scoring_thread import ScoringThread
from .tokenising import TokenisedText


def evaluate(
    request: Score, checkpoint: Checkpoint, adapter: Adapter | None, text: TokenisedText
) -> Job[tuple[ModelScores, ModelScores | None]]:
    """Score the base model and then the adapter, if there is one, on a thread. Free the model's memory afterwards."""
    thread = ScoringThread(request.device, len(text.sequences), model_count=2 if adapter else 1)

    def score_both() -> tuple[ModelScores, ModelScores | None]:
        model = load_base(request, checkpoint)
        match_vocabulary(model, adapter, text)
        thread.report(0, "Scoring the base model")  # First, since loading an adapter modifies the model.
        base = score_model(model, text, request.label_smoothing, thread.finish_sequence)
        if not adapter:
            return base, None
        thread.report(1, "Loading the adapter")
        model = load_adapter(model, adapter)
        thread.report(1, "Scoring the adapter")
        return base, score_model(model, text, request.label_smoothing, thread.finish_sequence)

    return (yield from thread.run(score_both))
