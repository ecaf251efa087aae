"""Writes any readable checkpoint as a safetensors folder that transformers loads."""

from dataclasses import replace
from pathlib import Path

from weighbridge.engine.api.codes import Code, Trait
from weighbridge.engine.api.errors import BadRequest, raise_first_error
from weighbridge.engine.api.events import Job, Status
from weighbridge.engine.api.findings import Finding, worst_first
from weighbridge.engine.api.requests import Consolidate
from weighbridge.engine.api.results.checkpoints import WrittenCheckpoint
from weighbridge.engine.checkpoints import llama
from weighbridge.engine.checkpoints.checkpoint import Checkpoint, repeated_names
from weighbridge.engine.checkpoints.checks import against_config, against_llama
from weighbridge.engine.checkpoints.checks.config.naming import naming_fault
from weighbridge.engine.checkpoints.checks.copies import compare_copies
from weighbridge.engine.checkpoints.convert.conversion import get_config_value, output_config, to_transformers
from weighbridge.engine.checkpoints.convert.vocabulary import find_vocabulary
from weighbridge.engine.checkpoints.corrections import findings_in
from weighbridge.engine.checkpoints.file_names import MODEL_CONFIG
from weighbridge.engine.checkpoints.names import natural_key
from weighbridge.engine.checkpoints.quantisation import is_quantised
from weighbridge.engine.checkpoints.values import require_decodable
from weighbridge.engine.runtime.progress import in_thread
from weighbridge.engine.util.units import abbreviated_list

from .companions import copy_companions
from .shards import OutputTensor, split_into_shards, to_output_tensor, write_json, write_shards
from .staging import staged
from .target import MODEL_WEIGHTS, Target
from .verification import check_output


def write_consolidated(source: Checkpoint, path: Path, request: Consolidate) -> Job[WrittenCheckpoint]:
    """Write `source`, with its config and tokenizer, to the folder `path`. A broken `source` raises instead."""
    target = Target(path, "model", source.paths, request.force)
    target.check()
    yield from _refuse_broken(source)
    model = replace(to_transformers(source, request.overrides), indexed_names=frozenset())
    raise_first_error(against_llama.findings(replace(source, config=model.config)))
    tensors, findings = tensors_to_write(model, request.dtype)

    config = output_config(model.config, None if is_quantised(model) else request.dtype)
    with staged(target, sum(tensor.size_bytes for tensor in tensors)) as folder:
        if source.naming == "transformers":
            copy_companions(source.companion_folder, folder)
        else:
            findings += yield from in_thread(
                lambda: _write_tokenizer(source, folder, config), lambda: Status("Writing the tokenizer")
            )
        if request.against_config and against_config.applies(model):  # Before the weights, which can take hours.
            with against_config.comparing(replace(model, companions_at=folder)) as comparison:
                findings += raise_first_error(findings_in((yield from comparison())))
        elif lost := sorted(source.indexed_names - source.by_name.keys()):
            raise BadRequest(
                f"The index lists tensors that no shard holds: {abbreviated_list(lost)}.",
                remedy="Download the model again.",
            )
        if config:
            write_json(folder / MODEL_CONFIG, config)
        else:
            message = "The source has no config, so the output has none, and transformers cannot load it yet."
            findings.append(
                Finding(
                    "warning",
                    Code.CONFIG_MISSING,
                    MODEL_CONFIG,
                    message,
                    "Copy the model's config.json into the output.",
                )
            )
        target.check_replaceable_by(folder, [MODEL_WEIGHTS])
        shards = yield from write_shards(folder, split_into_shards(tensors, request.shard_bytes), kept_metadata(source))
        findings += yield from check_output(folder, findings, compare_config=False, copies_values=True)
    assumed = {key: get_config_value(config, key) for key in model.assumed}
    return WrittenCheckpoint(str(path), shards, len(tensors), assumed, worst_first(findings))


def kept_metadata(source: Checkpoint) -> dict[str, str]:
    """Return the header metadata that a copy must keep: MLX tells its own tensor layout from PyTorch's by it."""
    return {"format": "mlx"} if source.metadata.get("format") == "mlx" else {}


def _refuse_broken(source: Checkpoint) -> Job[None]:
    """Raise unless `source` is one complete model, with no errors other than those that consolidating fixes."""
    if source.kind == "adapter":
        remedy = "Merge it into its base model, or write it as one PEFT file with `weighbridge repair`."
        raise BadRequest("This is an adapter, not a model.", file=source.path, remedy=remedy)
    source.require_exportable()
    source.require_readable()
    if (unwrapping := against_config.unwrapping_of(source)).updates:
        raise_first_error(findings_in(naming_fault(source, unwrapping, {})))
    has_config = bool(source.config)
    raise_first_error(
        each
        for each in source.findings
        if not each.has(Trait.FIXED_BY_CONSOLIDATE) or (each.file == MODEL_CONFIG and not has_config)
    )
    raise_first_error((yield from compare_copies(source)))
    if repeated := repeated_names(source.tensors):
        message = f"Several of these files hold {abbreviated_list(repeated)}, so they are not the shards of one model."
        raise BadRequest(message, file=source.path, remedy="Give the path of just one of the files.")


def tensors_to_write(model: Checkpoint, dtype: str | None) -> tuple[list[OutputTensor], list[Finding]]:
    """Return the output's tensors in order, without a tied head, and a warning if `dtype` cannot be applied."""
    findings = []
    if dtype and is_quantised(model):
        message = f"The model is pre-quantised, so its dtypes are kept and {dtype} is not applied."
        findings.append(
            Finding(
                "warning",
                Code.DTYPE_KEPT,
                MODEL_CONFIG,
                message,
                "To write 16-bit weights, start from the original, unquantised model.",
            )
        )
        dtype = None
    ties = (
        {name for shard in model.shards for name in shard.tied_tensors()}
        if model.config.get("tie_word_embeddings")
        else ()
    )
    kept = [tensor for tensor in model.tensors if tensor.name != llama.HEAD or llama.HEAD not in ties]
    for tensor in kept:
        if tensor.dtype.block > 1:
            require_decodable(tensor)
    return [
        to_output_tensor(tensor, dtype) for tensor in sorted(kept, key=lambda tensor: natural_key(tensor.name))
    ], findings


def _write_tokenizer(source: Checkpoint, folder: Path, config: dict[str, object]) -> list[Finding]:
    """Rebuild the tokenizer in `folder`, add its special token ids to `config`, and return any warnings."""
    from .tokenizer import KNOWN_PRE_TOKENIZERS, write_tokenizer

    remedy = "Copy the tokenizer's files from the original model into the output."
    try:
        if not (vocabulary := find_vocabulary(source)):
            return [
                Finding("warning", Code.TOKENIZER_MISSING, None, "No tokenizer was found, so none was written.", remedy)
            ]
        write_tokenizer(vocabulary, folder)
    except OSError:
        raise
    except Exception as error:  # tokenizers raises a bare Exception for an inconsistent vocabulary.
        return [
            Finding("warning", Code.TOKENIZER_MISSING, None, f"The tokenizer could not be rebuilt: {error}.", remedy)
        ]
    config.setdefault("bos_token_id", vocabulary.bos)
    config.setdefault("eos_token_id", vocabulary.eos)
    if vocabulary.pre_tokenizer in KNOWN_PRE_TOKENIZERS:
        return []
    message = f"The pre-tokenizer {vocabulary.pre_tokenizer} is not supported, so GPT-2's was written in its place."
    return [Finding("warning", Code.TOKENIZER_ASSUMED, "tokenizer.json", message, remedy)]
