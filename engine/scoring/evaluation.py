"""Loads a model, scores it on a tokenised text, then loads its adapter and scores it again."""

import gc
import warnings
from typing import Any

import torch

from weighbridge.engine.adapters.adapter import Adapter
from weighbridge.engine.api.errors import BadRequest, OutOfMemory
from weighbridge.engine.api.events import Event, Job, Status, StepsDone
from weighbridge.engine.api.requests import Score
from weighbridge.engine.api.results.scoring import ModelScores
from weighbridge.engine.checkpoints import hyperparameters
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.memory import devices
from weighbridge.engine.runtime.helper_processes import short_message
from weighbridge.engine.runtime.progress import StopFlag, in_thread
from weighbridge.engine.training.step.loading import load_model

from .model_loss import score_model
from .tokenising import TokenisedText

_UNSCORABLE_FIELDS = ("megatron_config", "alora_invocation_tokens")
"""Megatron's config names code to import, and an activated LoRA works only through PEFT's own forward method."""


class _Progress:
    """Passes the scoring thread's progress to the job, and the job's cancellation to the thread."""

    def __init__(self, total_sequences: int) -> None:
        self.latest: Event = Status("Loading the model")
        self.stop = StopFlag()
        self._label, self._done, self._total = "", 0, total_sequences

    def start_scoring(self, label: str) -> None:
        self._label = label
        self.latest = StepsDone(label, self._done, self._total)

    def finish_sequence(self) -> None:
        self.stop.raise_if_cancelled()
        self._done += 1
        self.latest = StepsDone(self._label, self._done, self._total)


def evaluate(
    request: Score, checkpoint: Checkpoint, adapter: Adapter | None, text: TokenisedText
) -> Job[tuple[ModelScores, ModelScores | None]]:
    """Score the base model and then the adapter, if there is one, on a thread. Free the model's memory afterwards."""
    progress = _Progress(len(text.sequences) * (2 if adapter else 1))

    def score_both() -> tuple[ModelScores, ModelScores | None]:
        device = torch.device(devices.choose(request.device).id)
        stored_dtype = hyperparameters.from_config(checkpoint.config).dtype
        dtype = getattr(torch, request.dtype or (stored_dtype if device.type != "cpu" else None) or "float32")
        with devices.suppress_out_of_memory():
            model = load_model(checkpoint.folder, checkpoint.config, dtype, device)
            _match_vocabulary(model, adapter, text)
            progress.start_scoring("Scoring the base model")  # First, since loading an adapter modifies the model.
            base = score_model(model, text, request.label_smoothing, progress.finish_sequence)
            if not adapter:
                return base, None
            progress.latest = Status("Loading the adapter")
            model = _load_adapter(model, adapter)
            progress.start_scoring("Scoring the adapter")
            return base, score_model(model, text, request.label_smoothing, progress.finish_sequence)
        remedy = "Use shorter sequences with --tokens, or a 16-bit type with --dtype."
        raise OutOfMemory(f"{device} ran out of memory while scoring.", remedy=remedy)

    try:
        return (yield from in_thread(score_both, lambda: progress.latest, progress.stop))
    finally:
        gc.collect()
        devices.release_unused_memory()


def _match_vocabulary(model: Any, adapter: Adapter | None, text: TokenisedText) -> None:
    """Resize the model's embeddings to the adapter's, and raise if the text has a token id beyond them.

    New rows start at the mean of the others, and the base model is scored with them.
    """
    embedding = model.get_input_embeddings().weight
    name = next(name for name, parameter in model.named_parameters() if parameter is embedding)
    saved = adapter.full_weights.get(name) if adapter else None
    if saved and saved.shape[1:] == embedding.shape[1:] and saved.shape != embedding.shape:
        model.resize_token_embeddings(saved.shape[0])
    if (max_id := max(map(max, text.sequences))) >= (rows := model.get_input_embeddings().weight.shape[0]):
        message = f"The tokenizer produces the token id {max_id:,}, but the model's embedding has only {rows:,} rows."
        raise BadRequest(message, remedy="Export the adapter again with save_embedding_layers=True.")


def _load_adapter(model: Any, adapter: Adapter) -> Any:
    import peft

    try:
        with warnings.catch_warnings(action="ignore"):
            config = peft.PeftConfig.from_pretrained(str(adapter.file.parent))
            if config.is_prompt_learning or any(vars(config).get(field) for field in _UNSCORABLE_FIELDS):
                raise ValueError("prompt-learning, Megatron and activated LoRA adapters cannot be scored")
            return peft.PeftModel.from_pretrained(model, str(adapter.file.parent), config=config).get_base_model()
    except (ValueError, KeyError, RuntimeError, TypeError, OSError) as error:
        remedy = "Run `weighbridge check` on the adapter, with --base."
        raise BadRequest(
            f"PEFT cannot load the adapter: {short_message(error)}.", file=adapter.file, remedy=remedy
        ) from error
