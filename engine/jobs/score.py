"""Scores a text with a model, and again with its adapter: does the adapter do anything?"""

import gc
import math
import warnings
from itertools import chain
from typing import Any

import torch

from weighbridge.engine.adapters import formats
from weighbridge.engine.adapters.adapter import Adapter
from weighbridge.engine.adapters.checks import diagnosis
from weighbridge.engine.adapters.checks.case import Case
from weighbridge.engine.adapters.checks.opening import open_adapter
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import BadRequest, OutOfMemory, Unsupported
from weighbridge.engine.api.events import Counted, Event, Job, Status
from weighbridge.engine.api.findings import Finding, errors_in, worst_first
from weighbridge.engine.api.paths import local_path
from weighbridge.engine.api.requests import Score
from weighbridge.engine.api.results.scoring import Marks, Scores
from weighbridge.engine.checkpoints import hyperparameters
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.memory import devices
from weighbridge.engine.runtime.helper_processes import gist
from weighbridge.engine.runtime.progress import Stop, in_thread
from weighbridge.engine.scoring import model_loss, texts, tokenising
from weighbridge.engine.scoring.model_loss import Ids
from weighbridge.engine.sources.locate import open_source
from weighbridge.engine.training.step.loading import load_model, refuse_unloadable

from .workspace import Workspace

_MUCH_WORSE = math.log(10)
_NO_EFFECT = 1e-5
_UNSCORABLE = ("megatron_config", "alora_invocation_tokens")


def score(request: Score, _: Workspace) -> Job[Scores]:
    if not 0 <= request.label_smoothing < 1 or min(request.tokens, request.most_tokens) < 2:
        raise BadRequest("Smoothing is from 0 to below 1, and a sequence 2 tokens at least.", remedy="Choose others.")
    text_path = local_path(request.text)
    examples, doubts = yield from in_thread(
        lambda: texts.read_examples(text_path, request.encoding), lambda: Status("Reading the text")
    )
    if (first := next(examples, None)) is None:
        raise BadRequest(f"{text_path.name} is empty.", file=text_path, remedy="Give a file with some text in it.")
    adapter, findings = (yield from _adapter(request.adapter)) if request.adapter else (None, [])
    findings += doubts
    source, checkpoint = yield from open_source(request.path, "everything")
    refuse_unloadable(checkpoint, source.name)

    def tokenise() -> tuple[Any, tokenising.Batch]:
        tokenizer = tokenising.load_tokenizer(checkpoint.folder, adapter.file.parent if adapter else None)
        length = min(request.tokens, hyperparameters.context_tokens(checkpoint.config) or request.tokens)
        return tokenizer, tokenising.tokenised(
            tokenizer, chain([first], examples), length, request.most_tokens, request.prompt
        )

    tokenizer, batch = yield from in_thread(tokenise, lambda: Status("Reading the text"))
    if not batch.sequences:
        raise BadRequest(f"{text_path.name} has no two tokens in a row.", file=text_path, remedy="Give more text.")
    if batch.is_cut:
        message = f"Only the first {request.most_tokens:,} tokens were scored."
        findings.append(Finding("note", Code.TEXT_CUT, text_path.name, message, "For more, raise --most-tokens."))
    run = _Run(request, checkpoint, adapter, tokenizer, batch)
    try:
        base, adapted = yield from in_thread(run.both, lambda: run.latest, run.stop)
    finally:
        gc.collect()
        devices.release()
    verdict, remarks = _judged(base, adapted)
    count = sum(len(ids) - 1 for ids in batch.sequences)
    prompt = tokenizer.decode(batch.prompt)
    return Scores(source.name, count, prompt, base, adapted, verdict, worst_first([*remarks, *findings]))


def _adapter(path: str) -> Job[tuple[Adapter, list[Finding]]]:
    """Its errors do not stop it, since the point may be to see what they do."""
    opened = yield from open_adapter(path)
    if (adapter := formats.read(opened.checkpoint)).format != "peft":
        message = f"{adapter.file.name} is a {adapter.format} adapter, and only PEFT's can be scored."
        raise Unsupported(message, file=adapter.file, remedy="Merge it, and score the result.")
    found = diagnosis.diagnose((yield from diagnosis.measured(Case(adapter))), opened.findings)[0]
    return adapter, errors_in(found)


class _Run:
    def __init__(
        self, request: Score, checkpoint: Checkpoint, adapter: Adapter | None, tokenizer: Any, batch: tokenising.Batch
    ) -> None:
        self._request, self._checkpoint, self._adapter = request, checkpoint, adapter
        self._tokenizer, self._batch, self._done = tokenizer, batch, 0
        self.latest: Event = Status("Loading the model")
        self.stop = Stop()

    def both(self) -> tuple[Marks, Marks | None]:
        """The base comes first, since loading some adapters changes it."""
        device = torch.device(devices.choose(self._request.device).id)
        stored = hyperparameters.from_config(self._checkpoint.config).dtype
        dtype = getattr(torch, self._request.dtype or (stored if device.type != "cpu" else None) or "float32")
        with devices.unless_out_of_memory():
            model = load_model(self._checkpoint.folder, self._checkpoint.config, dtype, device)
            self._make_room(model, self._batch.sequences)
            base = self._marks(model, "the base")
            return base, self._marks(self._adapted(model, self._adapter), "the adapter") if self._adapter else None
        raise OutOfMemory(f"{device} ran out of memory.", remedy="Try a shorter sequence, or 16 bits with --dtype.")

    def _make_room(self, model: Any, sequences: list[Ids]) -> None:
        """For an adapter that has another number of tokens. The base is scored with the new rows at their mean."""
        embedding = model.get_input_embeddings().weight
        name = next(name for name, each in model.named_parameters() if each is embedding)
        saved = self._adapter.saved.get(name) if self._adapter else None
        if saved and saved.shape[1:] == embedding.shape[1:] and saved.shape != embedding.shape:
            model.resize_token_embeddings(saved.shape[0])
        if (largest := max(map(max, sequences))) >= (rows := model.get_input_embeddings().weight.shape[0]):
            message = f"The tokenizer gives the id {largest:,}, and the model has {rows:,} tokens."
            raise BadRequest(message, remedy="Export the adapter again with save_embedding_layers=True.")

    def _adapted(self, model: Any, adapter: Adapter) -> Any:
        import peft

        self.latest = Status("Loading the adapter")
        try:
            with warnings.catch_warnings(action="ignore"):
                config = peft.PeftConfig.from_pretrained(str(adapter.file.parent))
                # Megatron's config names code to import, and an activated LoRA works only through PEFT's own forward.
                if config.is_prompt_learning or any(vars(config).get(each) for each in _UNSCORABLE):
                    raise ValueError("only adapters that always change weights can be scored")
                return peft.PeftModel.from_pretrained(model, str(adapter.file.parent), config=config).get_base_model()
        except (ValueError, KeyError, RuntimeError, TypeError, OSError) as error:
            remedy = "Run `weighbridge check` on it, with --base."
            raise BadRequest(
                f"PEFT cannot load the adapter: {gist(error)}.", file=adapter.file, remedy=remedy
            ) from error

    def _marks(self, model: Any, whose: str) -> Marks:
        steps = len(self._batch.sequences) * (2 if self._adapter else 1)

        def tell() -> None:
            self.stop.heed()
            self._done += 1
            self.latest = Counted(f"Scoring {whose}", self._done, steps)

        self.latest = Counted(f"Scoring {whose}", self._done, steps)
        return model_loss.marks(model, self._tokenizer, *self._batch[:2], self._request.label_smoothing, tell)


def _judged(base: Marks, adapted: Marks | None) -> tuple[str, list[Finding]]:
    for marks, whose, remedy in (
        (base, "the base", "Check the base, or score it in bfloat16 or float32."),
        (adapted, "the adapter", "Go back to an earlier checkpoint, or retrain."),
    ):
        if marks and marks.non_finite_in:
            verdict = f"With {whose}, the output is not finite, first in {marks.non_finite_in}."
            return verdict, [Finding("error", Code.OUTPUT_NOT_FINITE, None, verdict, remedy, marks.non_finite_in)]
    assert base.nll is not None and base.perplexity is not None
    if not (adapted and adapted.nll is not None):
        return f"The perplexity is {base.perplexity:,.2f}.", []
    if abs(adapted.nll - base.nll) <= _NO_EFFECT * base.nll:
        verdict = "The adapter does nothing: the loss is the base's."
        return verdict, [
            Finding("error", Code.ADAPTER_NO_EFFECT, None, verdict, "Run `weighbridge check` on it, with --base.")
        ]
    how = "lowers" if adapted.nll < base.nll else "raises"
    verdict = f"The adapter {how} the perplexity from {base.perplexity:,.2f} to {adapted.perplexity:,.2f}."
    if adapted.nll - base.nll < _MUCH_WORSE:
        return verdict, []
    message = "With the adapter, this text is over ten times as perplexing, so it most likely answers garbage."
    remedy = "Check it against this base, and that lora_alpha is what it was trained with: `repair --alpha` sets that."
    return verdict, [Finding("warning", Code.ADAPTER_MUCH_WORSE, None, message, remedy)]
