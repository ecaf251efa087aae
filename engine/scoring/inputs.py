"""Opens what the `score` job works on, the text, the model and the adapter, and refuses what cannot be scored."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from weighbridge.engine.adapters.adapter import Adapter
from weighbridge.engine.adapters.checks.context import AdapterContext
from weighbridge.engine.adapters.checks.diagnosis import diagnose
from weighbridge.engine.adapters.checks.measuring import measure_updates
from weighbridge.engine.adapters.checks.opening import open_adapter
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import BadRequest, Unsupported
from weighbridge.engine.api.events import Job, Status
from weighbridge.engine.api.findings import Finding, errors_in
from weighbridge.engine.api.requests import Scoring
from weighbridge.engine.checkpoints import hyperparameters, limits
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.file_names import MODEL_CONFIG
from weighbridge.engine.runtime.progress import in_thread
from weighbridge.engine.sources.locate import Source, open_source
from weighbridge.engine.training.step.loading import refuse_unloadable

from .texts import Example, read_examples
from .tokenising import TokenisedText, load_tokenizer, tokenise

_MERGE_FIRST = "Run `weighbridge merge`, which includes the file, and score the merged model."


def read_text_file(path: Path, encoding: str | None) -> Job[tuple[Iterator[Example], list[Finding]]]:
    """Return a file's examples and any notes about its encoding. Raise if the file has no examples."""
    examples, notes = yield from in_thread(lambda: read_examples(path, encoding), lambda: Status("Reading the text"))
    if (first := next(examples, None)) is None:
        raise BadRequest(f"{path.name} is empty.", file=path, remedy="Give a file with some text in it.")
    return chain([first], examples), notes


def open_scorable_model(address: str) -> Job[tuple[Source, Checkpoint]]:
    """Open a model, with its tokenizer's files. Raise unless transformers can load it."""
    source, checkpoint = yield from open_source(address, "everything")
    refuse_unloadable(checkpoint, source.name)
    limits.require_buildable(checkpoint.config, MODEL_CONFIG)
    return source, checkpoint


def open_scorable_adapter(address: str) -> Job[tuple[Adapter, list[Finding]]]:
    """Open a PEFT adapter, and return it with its errors and a warning for any weights that its score leaves out.

    The errors do not stop scoring, which shows their effect.
    """
    opened = yield from open_adapter(address)
    if (adapter := opened.adapter).format != "peft":
        message = f"{adapter.file.name} is a {adapter.format} adapter, and only PEFT adapters can be scored."
        remedy = "Merge the adapter into its base model, and score the merged model."
        raise Unsupported(message, file=adapter.file, remedy=remedy)
    findings, _ = diagnose((yield from measure_updates(AdapterContext(adapter))), opened.findings)
    left_out = [
        replace(each, message=f"{each.message} The scores leave it out too.", remedy=_MERGE_FIRST)
        for each in findings
        if each.code is Code.WEIGHTS_BESIDE_ADAPTER
    ]
    return adapter, [*errors_in(findings), *left_out]


def tokenise_text_file(
    request: Scoring, path: Path, examples: Iterator[Example], checkpoint: Checkpoint, adapter_folder: Path | None
) -> Job[tuple[TokenisedText, list[Finding]]]:
    """Tokenise the examples into sequences that fit the model's context. Add a note if the text was truncated."""

    def load_and_tokenise() -> TokenisedText:
        tokenizer = load_tokenizer(checkpoint.folder, adapter_folder)
        length = min(request.tokens, hyperparameters.context_tokens(checkpoint.config) or request.tokens)
        return tokenise(tokenizer, examples, length, request.max_tokens, request.prompt)

    text = yield from in_thread(load_and_tokenise, lambda: Status("Tokenising the text"))
    if not text.sequences:
        message = f"{path.name} has no example of at least two tokens, so there is nothing to predict."
        raise BadRequest(message, file=path, remedy="Give more text.")
    if not text.is_truncated:
        return text, []
    message = f"Only the first {request.max_tokens:,} tokens of the text were scored."
    return text, [Finding("note", Code.TEXT_CUT, path.name, message, "To score more, raise --most-tokens.")]
