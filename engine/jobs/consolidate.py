"""Writes any readable set as a safetensors folder that transformers loads."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from weighbridge.engine.adapters.formats.recognition import recognise
from weighbridge.engine.api.codes import Code, Trait
from weighbridge.engine.api.errors import BadRequest, refuse_errors
from weighbridge.engine.api.events import Job, Status
from weighbridge.engine.api.findings import Finding, worst_first
from weighbridge.engine.api.paths import local_path
from weighbridge.engine.api.requests import Consolidate
from weighbridge.engine.api.results.checkpoints import Written
from weighbridge.engine.checkpoints import llama
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.checks import against_config, against_llama
from weighbridge.engine.checkpoints.checks.copies import compare_copies
from weighbridge.engine.checkpoints.checks.scan import scan
from weighbridge.engine.checkpoints.checks.value_findings import value_findings
from weighbridge.engine.checkpoints.convert.conversion import config_value, converted, in_dtype
from weighbridge.engine.checkpoints.convert.vocabulary import find_vocabulary
from weighbridge.engine.checkpoints.layouts.opening import open_checkpoint
from weighbridge.engine.checkpoints.names import natural_key
from weighbridge.engine.checkpoints.values import require_numbers
from weighbridge.engine.checkpoints.weight_sets import MODEL_CONFIG
from weighbridge.engine.runtime.progress import in_thread
from weighbridge.engine.sources.locate import open_source
from weighbridge.engine.util.units import some_of
from weighbridge.engine.writing.companions import copy_companions
from weighbridge.engine.writing.shards import Outgoing, copied, into_shards, write_json, write_shards
from weighbridge.engine.writing.staging import staged
from weighbridge.engine.writing.target import MODEL_WEIGHTS, Target

from .workspace import Workspace


def consolidate(request: Consolidate, _: Workspace) -> Job[Written]:
    path = local_path(request.target)
    source = recognise((yield from open_source(request.path, "everything"))[1])
    target = Target(path, "model", source.paths, request.force)
    target.check()
    yield from _refuse_broken(source)
    model = replace(converted(source, request.overrides), indexed=frozenset())
    refuse_errors(against_llama.findings(replace(source, config=model.config)))
    tensors, findings = _outgoing(model, request.dtype)

    config = in_dtype(model.config, None if against_config.is_quantised(model.config) else request.dtype)
    with staged(target, sum(tensor.size_bytes for tensor in tensors)) as folder:
        if request.against_config and against_config.applies(model):
            with against_config.comparing(model) as comparison:
                findings += refuse_errors((yield from comparison()))
        elif lost := sorted(source.indexed - source.by_name.keys()):
            raise BadRequest(
                f"The index lists tensors that no part holds: {some_of(lost)}.", remedy="Download the model again."
            )
        if source.naming == "transformers":
            copy_companions(source.folder, folder)
        else:
            findings += yield from in_thread(
                lambda: _write_tokenizer(source, folder, config), lambda: Status("Writing the tokenizer")
            )
        if config:
            write_json(folder / MODEL_CONFIG, config)
        else:
            message = "The source has no config, so the output has none, and transformers cannot load it yet."
            findings.append(
                Finding("warning", Code.CONFIG_MISSING, MODEL_CONFIG, message, "Copy the model's own into it.")
            )
        target.check_against(folder, [MODEL_WEIGHTS])
        parts = yield from write_shards(folder, into_shards(tensors, request.shard_bytes))
        findings += yield from _inherited_bad_values(folder)
    assumed = {key: config_value(config, key) for key in model.assumed}
    return Written(str(path), parts, len(tensors), assumed, worst_first(findings))


def _refuse_broken(source: Checkpoint) -> Job[None]:
    if source.kind == "adapter":
        raise BadRequest("This is an adapter, not a model.", file=source.path, remedy="Merge it into its base instead.")
    source.require_exportable()
    source.require_readable()
    is_readable = bool(source.config)
    refuse_errors(
        each
        for each in source.findings
        if not each.has(Trait.FIXED_BY_CONSOLIDATE) or (each.file == MODEL_CONFIG and not is_readable)
    )
    refuse_errors((yield from compare_copies(source)))
    if repeated := [name for name, count in Counter(tensor.name for tensor in source.tensors).items() if count > 1]:
        message = f"Several of these files hold {some_of(repeated)}, so they are not the shards of one model."
        raise BadRequest(message, file=source.path, remedy="Give one of the files.")


def _outgoing(model: Checkpoint, dtype: str | None) -> tuple[list[Outgoing], list[Finding]]:
    findings = []
    if dtype and against_config.is_quantised(model.config):
        message = f"The model is pre-quantised, so its types are kept and {dtype} is not applied."
        findings.append(
            Finding("warning", Code.DTYPE_KEPT, MODEL_CONFIG, message, "For 16 bits, get the original model.")
        )
        dtype = None
    ties = {name for part in model.parts for name in part.ties()} if model.config.get("tie_word_embeddings") else ()
    kept = [tensor for tensor in model.tensors if tensor.name != llama.HEAD or llama.HEAD not in ties]
    for tensor in kept:
        if tensor.dtype.block > 1:
            require_numbers(tensor)
    return [copied(tensor, dtype) for tensor in sorted(kept, key=lambda tensor: natural_key(tensor.name))], findings


def _write_tokenizer(source: Checkpoint, folder: Path, config: dict[str, object]) -> list[Finding]:
    from weighbridge.engine.writing.tokenizer import KNOWN_SPLITTERS, write_tokenizer

    remedy = "Copy the tokenizer's files from the original model into the output."
    try:
        if not (vocabulary := find_vocabulary(source)):
            return [
                Finding("warning", Code.TOKENIZER_MISSING, None, "No tokenizer was found, so none was written.", remedy)
            ]
        write_tokenizer(vocabulary, folder)
    except OSError:
        raise
    except Exception as error:  # tokenizers raises a bare Exception for a vocabulary that does not add up.
        return [
            Finding("warning", Code.TOKENIZER_MISSING, None, f"The tokenizer could not be rebuilt: {error}.", remedy)
        ]
    config.setdefault("bos_token_id", vocabulary.bos)
    config.setdefault("eos_token_id", vocabulary.eos)
    if vocabulary.splitter in KNOWN_SPLITTERS:
        return []
    message = f"The tokenizer splits words by a rule called {vocabulary.splitter}. GPT-2's was written in its place."
    return [Finding("warning", Code.TOKENIZER_ASSUMED, "tokenizer.json", message, remedy)]


def _inherited_bad_values(folder: Path) -> Job[list[Finding]]:
    written = yield from open_checkpoint(folder)
    found = value_findings((yield from scan(written)).non_finite, "model", len(written.tensors))
    return [replace(each, severity="warning", message=f"As in the source, {each.message}") for each in found]
