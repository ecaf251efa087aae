"""Writes any readable set as a safetensors folder that transformers loads."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from ..adapters.recognition import recognise
from ..checkpoints import against_config, against_llama, llama
from ..checkpoints.checkpoint import Checkpoint
from ..checkpoints.conversion import config_value, converted, in_dtype
from ..checkpoints.copies import compare_copies
from ..checkpoints.layout import MODEL_CONFIG
from ..checkpoints.names import natural_key
from ..checkpoints.opening import open_checkpoint
from ..checkpoints.scan import scan
from ..checkpoints.value_findings import value_findings
from ..checkpoints.values import require_numbers
from ..checkpoints.vocabulary import find_vocabulary
from ..errors import BadRequest, refuse_errors
from ..events import Job, Status
from ..findings import Finding, worst_first
from ..paths import local_path
from ..progress import in_thread
from ..requests import Consolidate
from ..results import Written
from ..sources import open_source
from ..units import some_of
from ..writing.companions import copy_companions
from ..writing.shards import Outgoing, copied, into_shards, write_json, write_shards
from ..writing.staging import staged
from ..writing.target import MODEL_WEIGHTS, Target
from .workspace import Workspace

_MENDED = ("stale-index", "config-encoding", "bad-json", "stray-weights")
"""The output has an index and a config of its own, so these need not stop it."""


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
                Finding("warning", "config-missing", MODEL_CONFIG, message, "Copy the model's own into it.")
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
        each for each in source.findings if each.code not in _MENDED or (each.file == MODEL_CONFIG and not is_readable)
    )
    refuse_errors((yield from compare_copies(source)))
    if repeated := [name for name, count in Counter(tensor.name for tensor in source.tensors).items() if count > 1]:
        message = f"Several of these files hold {some_of(repeated)}, so they are not the shards of one model."
        raise BadRequest(message, file=source.path, remedy="Give one of the files.")


def _outgoing(model: Checkpoint, dtype: str | None) -> tuple[list[Outgoing], list[Finding]]:
    findings = []
    if dtype and against_config.is_quantised(model.config):
        message = f"The model is pre-quantised, so its types are kept and {dtype} is not applied."
        findings.append(Finding("warning", "dtype-kept", MODEL_CONFIG, message, "For 16 bits, get the original model."))
        dtype = None
    ties = {name for part in model.parts for name in part.ties()} if model.config.get("tie_word_embeddings") else ()
    kept = [tensor for tensor in model.tensors if tensor.name != llama.HEAD or llama.HEAD not in ties]
    for tensor in kept:
        if tensor.dtype.block > 1:
            require_numbers(tensor)
    return [copied(tensor, dtype) for tensor in sorted(kept, key=lambda tensor: natural_key(tensor.name))], findings


def _write_tokenizer(source: Checkpoint, folder: Path, config: dict[str, object]) -> list[Finding]:
    from ..writing.tokenizer import KNOWN_SPLITTERS, write_tokenizer

    remedy = "Copy the tokenizer's files from the original model into the output."
    try:
        if not (vocabulary := find_vocabulary(source)):
            return [
                Finding("warning", "tokenizer-missing", None, "No tokenizer was found, so none was written.", remedy)
            ]
        write_tokenizer(vocabulary, folder)
    except OSError:
        raise
    except Exception as error:  # tokenizers raises a bare Exception for a vocabulary that does not add up.
        return [Finding("warning", "tokenizer-missing", None, f"The tokenizer could not be rebuilt: {error}.", remedy)]
    config.setdefault("bos_token_id", vocabulary.bos)
    config.setdefault("eos_token_id", vocabulary.eos)
    if vocabulary.splitter in KNOWN_SPLITTERS:
        return []
    message = f"The tokenizer splits words by a rule called {vocabulary.splitter}. GPT-2's was written in its place."
    return [Finding("warning", "tokenizer-assumed", "tokenizer.json", message, remedy)]


def _inherited_bad_values(folder: Path) -> Job[list[Finding]]:
    written = yield from open_checkpoint(folder)
    found = value_findings((yield from scan(written)).non_finite, "model", len(written.tensors))
    return [replace(each, severity="warning", message=f"As in the source, {each.message}") for each in found]
