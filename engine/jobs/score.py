"""The job that scores a text with a model, and again with an adapter, to show what the adapter changes."""

from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import worst_first
from weighbridge.engine.api.paths import local_path
from weighbridge.engine.api.requests import Score
from weighbridge.engine.api.results.scoring import Scores
from weighbridge.engine.scoring.evaluation import evaluate
from weighbridge.engine.scoring.inputs import (
    open_scorable_adapter,
    open_scorable_model,
    read_text_file,
    tokenise_text_file,
)
from weighbridge.engine.scoring.verdict import compare_scores

from .workspace import Workspace


def score(request: Score, _: Workspace) -> Job[Scores]:
    """Return the loss, the perplexity and a generated sample, for the base model and for the adapter, if any."""
    text_path = local_path(request.text)
    examples, encoding_notes = yield from read_text_file(text_path, request.encoding)
    adapter, adapter_errors = (yield from open_scorable_adapter(request.adapter)) if request.adapter else (None, [])
    source, checkpoint = yield from open_scorable_model(request.path)
    text, length_notes = yield from tokenise_text_file(request, text_path, examples, checkpoint, adapter)

    base, adapted = yield from evaluate(request, checkpoint, adapter, text)
    verdict, score_findings = compare_scores(base, adapted)
    findings = worst_first([*score_findings, *adapter_errors, *encoding_notes, *length_notes])
    prompt = text.tokenizer.decode(text.prompt)
    return Scores(source.name, text.predicted_tokens, prompt, base, adapted, verdict, findings)
