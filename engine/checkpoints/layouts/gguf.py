"""The layout of a GGUF model: one file, or the shards that llama-gguf-split makes, each a valid GGUF file."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import ByteSplit, ShardMissing, ShardsDisagree
from weighbridge.engine.api.events import HyperparametersRead, Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints import hyperparameters, llama
from weighbridge.engine.checkpoints.checkpoint import Checkpoint, JoinedTensor, repeated_names, unsplit_tensors
from weighbridge.engine.checkpoints.formats import gguf_file
from weighbridge.engine.checkpoints.hyperparameters import positive_number
from weighbridge.engine.checkpoints.stored import Shard
from weighbridge.engine.util.units import abbreviated_list

from .folder import Folder
from .grouping import FileGroup, NamingRule
from .layout import FileLayout

_MAX_NAME_BYTES = 63
# One large file that was cut at arbitrary bytes, as by `split`, to get under an upload limit.
_BYTE_PIECE = re.compile(r"(?P<whole>.+\.gguf)(\.part(?P<number>[0-9]{1,4})of(?P<count>[0-9]{1,4})|-split-[a-z]{1,2})")


def _group_byte_pieces(pieces: list[re.Match[str]], names: Collection[str]) -> list[FileGroup]:
    """Represent each byte-split file by its first piece, unless the joined file is in the folder too."""
    first_pieces = {piece["whole"]: piece[0] for piece in reversed(pieces)}
    return [FileGroup((first,)) for whole, first in first_pieces.items() if whole not in names]


def matches(folder: Folder, group: FileGroup) -> bool:
    if _BYTE_PIECE.fullmatch(group.entry):
        return True
    found = None if group.index else folder.format_of(group.entry)
    return found is gguf_file.FORMAT if found else group.entry.endswith(gguf_file.FORMAT.suffixes)


def open_files(folder: Folder, group: FileGroup) -> Job[Checkpoint]:
    if _BYTE_PIECE.fullmatch(group.entry):
        return _report_byte_split(folder, group.entry)
    shards = yield from folder.read_shards(group.files if group.numbered else group.files[:1])
    shards = tuple(_check_shard_number(shard, number, len(shards)) for number, shard in enumerate(shards))
    tensors, metadata = unsplit_tensors(shards), shards[0].metadata
    is_adapter = metadata.get("general.type") == "adapter"
    config, assumed = ({}, ()) if is_adapter else _config_from_metadata(metadata, tensors)
    yield HyperparametersRead(hyperparameters.from_config(config))
    return Checkpoint(
        path=folder.path,
        format=gguf_file.FORMAT.name,
        shards=shards,
        tensors=tensors,
        findings=folder.all_findings(shards, *_tensor_findings(shards, tensors), *_no_weights_error(shards)),
        kind="adapter" if is_adapter else "model",
        naming="gguf",
        config=config,
        assumed=assumed,
    )


def _report_byte_split(folder: Folder, entry: str) -> Checkpoint:
    """Return a checkpoint with no tensors, and one error that tells the user to join the file's pieces."""
    pieces = {name: match for name in folder.names | {entry} if (match := _BYTE_PIECE.fullmatch(name))}
    whole, count = pieces[entry]["whole"], pieces[entry]["count"]
    names = sorted((name for name, match in pieces.items() if match["whole"] == whole), key=lambda n: (len(n), n))
    number, total = pieces[entry]["number"] or names.index(entry) + 1, int(count or len(names))
    absent = f" Only {len(names)} of them {'is' if len(names) == 1 else 'are'} here." if len(names) < total else ""
    fault = ByteSplit(
        f"{entry} is piece {number} of {total} of a GGUF file that was split by bytes.{absent}",
        file=entry,
        remedy=f"Join the pieces first, in order, into {whole}: with `cat`, or on Windows `copy /b`.",
    )
    shards = tuple(Shard(name, folder.path / name, folder.size_bytes(name), fault=fault) for name in names)
    return Checkpoint(folder.path, gguf_file.FORMAT.name, shards, (), (fault.finding,))


def _check_shard_number(shard: Shard, number: int, count: int) -> Shard:
    """Return the shard, with a fault if the number and count in its header differ from those in its name."""
    stated_number, stated_count = (
        positive_number(shard.metadata, "split.no") or 0,
        positive_number(shard.metadata, "split.count") or 1,
    )
    if shard.fault or (stated_number, stated_count) == (number, count) or stated_count == count == 1:
        return shard
    if count == 1:
        message = (
            f"{shard.name} is shard {stated_number + 1} of {stated_count}, but its file name has no shard numbering, "
            "so the other shards cannot be found."
        )
        remedy = f"Put all the shards in one folder, named like model-00001-of-{stated_count:05}.gguf."
        return shard.with_fault(ShardMissing(message, file=shard.path, remedy=remedy))
    message = (
        f"{shard.name} is named as shard {number + 1} of {count}, "
        f"but its header says {stated_number + 1} of {stated_count}."
    )
    return shard.with_fault(ShardsDisagree(message, file=shard.path))


def _tensor_findings(shards: tuple[Shard, ...], tensors: tuple[JoinedTensor, ...]) -> Iterator[Finding]:
    """Yield findings for repeated tensors, a wrong total of tensors, and names too long for llama.cpp."""
    first, declared_counts = (
        shards[0].name,
        {positive_number(shard.metadata, "split.tensors.count") for shard in shards},
    )
    if repeated := repeated_names(tensors):
        message = f"More than one shard holds {abbreviated_list(repeated)}, so llama.cpp refuses the model."
        yield Finding("error", Code.DUPLICATE_TENSOR, first, message, ShardsDisagree.remedy, repeated[0])
    elif len(shards) > 1 and not any(shard.fault for shard in shards) and declared_counts - {None, len(tensors)}:
        counts = abbreviated_list([f"{count:,}" for count in sorted(filter(None, declared_counts))])
        message = f"The shards hold {len(tensors):,} tensors, but their headers declare {counts}."
        yield ShardsDisagree(message, file=first).finding
    if overlong := [tensor for tensor in tensors if len(tensor.name.encode()) > _MAX_NAME_BYTES]:
        message = f"llama.cpp refuses a tensor name of over {_MAX_NAME_BYTES} bytes, such as {overlong[0].name}."
        yield Finding(
            "warning",
            Code.LONG_NAME,
            overlong[0].file,
            message,
            "Shorten the name, unless the file is for another program.",
            overlong[0].name,
        )


def _no_weights_error(shards: tuple[Shard, ...]) -> Iterator[Finding]:
    """Yield an error if the shards are intact but hold no tensors."""
    if any(shard.fault or shard.tensors for shard in shards):
        return
    file = shards[0].name
    if "tokenizer.ggml.tokens" in shards[0].metadata:
        message = f"{file} holds only a vocabulary and no weights, so llama.cpp can tokenise with it but not run it."
        remedy = "Download the model's own GGUF file, or convert the model again without --vocab-only."
        yield Finding("error", Code.VOCABULARY_ONLY, file, message, remedy)
    else:
        yield Finding("error", Code.NO_TENSORS, file, f"{file} holds no tensors.", "Download or convert it again.")


def _config_from_metadata(
    metadata: dict[str, Any], tensors: tuple[JoinedTensor, ...]
) -> tuple[dict[str, Any], tuple[str, ...]]:
    """Translate GGUF metadata to a transformers config. Return it, and the keys whose values were assumed."""
    architecture = metadata.get("general.architecture")
    if not isinstance(architecture, str):
        return {}, ()

    def stated(key: str) -> Any:
        return positive_number(metadata, f"{architecture}.{key}")

    config = llama.infer_config(tensors, "gguf", max(int(stated("attention.head_count") or 1), 1))
    config["num_attention_heads"] = stated("attention.head_count")
    for name, key in (("hidden_size", "embedding_length"), ("intermediate_size", "feed_forward_length")):
        config[name] = config[name] or stated(key)
    config["num_hidden_layers"] = stated("block_count") or config["num_hidden_layers"]
    if architecture != "llama":
        return config | {"architectures": [architecture], "model_type": architecture, "hidden_act": None}, ()

    guesses = {
        "rms_norm_eps": (stated("attention.layer_norm_rms_epsilon"), 1e-5),
        "max_position_embeddings": (stated("context_length"), 2048),
        "rope_theta": (stated("rope.freq_base"), 10000.0),
    }
    # GGUF's floats are float32, which would turn 1e-05 into 9.999999747378752e-06.
    config |= {
        key: type(guess)(f"{value:.7g}" if isinstance(guess, float) else value) if value else guess
        for key, (value, guess) in guesses.items()
    }
    scaling, factor = (
        metadata.get("llama.rope.scaling.type", "linear"),
        stated("rope.scaling.factor") or stated("rope.scale_linear"),
    )
    if scaling in ("linear", "yarn") and factor not in (None, 1):
        original = {"original_max_position_embeddings": stated("rope.scaling.original_context_length")}
        config["rope_scaling"] = {"rope_type": scaling, "factor": factor, **(original if scaling == "yarn" else {})}
    for name, key in (("bos", "bos"), ("eos", "eos"), ("pad", "padding")):
        if type(token := metadata.get(f"tokenizer.ggml.{key}_token_id")) is int and 0 <= token < config["vocab_size"]:
            config[f"{name}_token_id"] = token
    return config, tuple(key for key, (value, _) in guesses.items() if not value)


LAYOUT = FileLayout(matches, open_files, NamingRule(_BYTE_PIECE, _group_byte_pieces))
