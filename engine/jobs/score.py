"""The jobs that score a text with a model, and again with an adapter or with each checkpoint of a training run."""

from contextlib import closing
from dataclasses import replace

from weighbridge.engine.api.events import Job, RunScored
from weighbridge.engine.api.findings import Finding, worst_first
from weighbridge.engine.api.paths import local_path
from weighbridge.engine.api.requests import Score, ScoreRun
from weighbridge.engine.api.results.scoring import RunScores, Scores
from weighbridge.engine.scoring.evaluation import evaluate
from weighbridge.engine.scoring.inputs import (
    open_scorable_adapter,
    open_scorable_model,
    read_text_file,
    tokenise_text_file,
)
from weighbridge.engine.scoring.run_evaluation import RunEvaluator
from weighbridge.engine.scoring.run_folder import (
    find_tokenizer,
    latest_readable,
    list_checkpoints,
    refuse_unfinished_run,
)
from weighbridge.engine.scoring.run_verdict import judge_run
from weighbridge.engine.scoring.verdict import compare_scores

from .workspace import Workspace


def score(request: Score, _: Workspace) -> Job[Scores]:
    """Return the loss, the perplexity and a generated sample, for the base model and for the adapter, if any."""
    text_path = local_path(request.text)
    examples, encoding_notes = yield from read_text_file(text_path, request.encoding)
    if request.adapter:
        refuse_unfinished_run(request.adapter)
    adapter, adapter_findings = (yield from open_scorable_adapter(request.adapter)) if request.adapter else (None, [])
    source, checkpoint = yield from open_scorable_model(request.path)
    adapter_folder = adapter.file.parent if adapter else None
    text, length_notes = yield from tokenise_text_file(request, text_path, examples, checkpoint, adapter_folder)

    base, adapted = yield from evaluate(request, checkpoint, adapter, text)
    verdict, score_findings = compare_scores(base, adapted)
    findings = worst_first([*score_findings, *adapter_findings, *encoding_notes, *length_notes])
    prompt = text.tokenizer.decode(text.prompt)
    return Scores(source.name, text.predicted_tokens, prompt, base, adapted, verdict, findings)


def score_run(request: ScoreRun, _: Workspace) -> Job[RunScores]:
    """Score the base model and each checkpoint of a run, and send the comparison so far after each of them."""
    text_path = local_path(request.text)
    examples, encoding_notes = yield from read_text_file(text_path, request.encoding)
    run, checkpoints = yield from list_checkpoints(request.adapter)
    source, model = yield from open_scorable_model(request.path)
    tokenizer_folder = yield from find_tokenizer(run, checkpoints, model.folder)
    text, length_notes = yield from tokenise_text_file(request, text_path, examples, model, tokenizer_folder)

    with closing(RunEvaluator(request, model, text, len(checkpoints))) as evaluator:
        base = yield from evaluator.score_base((yield from latest_readable(checkpoints)))
        scores = RunScores(
            source.name,
            str(run),
            text_path.name,
            text.predicted_tokens,
            base,
            len(checkpoints),
            findings=(*encoding_notes, *length_notes),
        )
        findings_by_path: dict[str, list[Finding]] = {}
        for number, checkpoint in enumerate(checkpoints, 1):
            yield RunScored(judge_run(scores, findings_by_path))
            scored, findings_by_path[checkpoint.path] = yield from evaluator.score_checkpoint(checkpoint, number)
            scores = replace(scores, checkpoints=(*scores.checkpoints, scored))
    return judge_run(scores, findings_by_path)
