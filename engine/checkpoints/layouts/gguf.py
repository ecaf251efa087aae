"""A GGUF model: one file, or llama.cpp's splits, each a whole file of whole tensors."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import ByteSplit, PartMissing, PartsDisagree
from weighbridge.engine.api.events import HyperparametersRead, Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints import hyperparameters, llama
from weighbridge.engine.checkpoints.checkpoint import Checkpoint, JoinedTensor, whole_tensors
from weighbridge.engine.checkpoints.formats import gguf_file
from weighbridge.engine.checkpoints.hyperparameters import positive
from weighbridge.engine.checkpoints.stored import Part
from weighbridge.engine.checkpoints.weight_sets import BYTE_PIECE, WeightSet
from weighbridge.engine.util.units import some_of

from .folder import Folder

_LONGEST_NAME_BYTES = 63


def claims(folder: Folder, chosen: WeightSet) -> bool:
    if BYTE_PIECE.fullmatch(chosen.entry):
        return True
    found = None if chosen.index else folder.format_of(chosen.entry)
    return found == gguf_file.NAME if found else chosen.entry.endswith(".gguf")


def open_set(folder: Folder, chosen: WeightSet) -> Job[Checkpoint]:
    if BYTE_PIECE.fullmatch(chosen.entry):
        return _byte_pieces(folder, chosen.entry)
    parts = yield from folder.read_parts(chosen.files if chosen.numbered else chosen.files[:1])
    parts = tuple(_in_its_place(part, number, len(parts)) for number, part in enumerate(parts))
    tensors, metadata = whole_tensors(parts), parts[0].metadata
    is_adapter = metadata.get("general.type") == "adapter"
    config, assumed = ({}, ()) if is_adapter else _config(metadata, tensors)
    yield HyperparametersRead(hyperparameters.from_config(config))
    return Checkpoint(
        path=folder.path,
        format=gguf_file.NAME,
        parts=parts,
        tensors=tensors,
        findings=folder.all_findings(parts, *_set_findings(parts, tensors)),
        kind="adapter" if is_adapter else "model",
        naming="gguf",
        config=config,
        assumed=assumed,
    )


def _byte_pieces(folder: Folder, entry: str) -> Checkpoint:
    """One file cut anywhere. Only its first piece has a header."""
    matches = {name: match for name in folder.names | {entry} if (match := BYTE_PIECE.fullmatch(name))}
    whole, count = matches[entry]["whole"], matches[entry]["count"]
    names = sorted((name for name, match in matches.items() if match["whole"] == whole), key=lambda n: (len(n), n))
    number, total = matches[entry]["number"] or names.index(entry) + 1, int(count or len(names))
    absent = f" Only {len(names)} of them {'is' if len(names) == 1 else 'are'} here." if len(names) < total else ""
    fault = ByteSplit(
        f"{entry} is piece {number} of {total} of one file, which was cut by bytes.{absent}",
        file=entry,
        remedy=f"Join the pieces first, in order, into {whole}: with `cat`, or on Windows `copy /b`.",
    )
    parts = tuple(Part(name, folder.path / name, folder.size_bytes(name), fault=fault) for name in names)
    return Checkpoint(folder.path, gguf_file.NAME, parts, (), (fault.finding,))


def _in_its_place(part: Part, number: int, count: int) -> Part:
    own_number, own_count = positive(part.metadata, "split.no") or 0, positive(part.metadata, "split.count") or 1
    if part.fault or (own_number, own_count) == (number, count) or own_count == count == 1:
        return part
    if count == 1:
        message = f"{part.name} is split {own_number + 1} of {own_count}, and its name does not lead to the others."
        remedy = f"Put them all in one folder, named like model-00001-of-{own_count:05}.gguf."
        return part.spoilt_by(PartMissing(message, file=part.path, remedy=remedy))
    message = f"{part.name} is named as split {number + 1} of {count}, but it is {own_number + 1} of {own_count}."
    return part.spoilt_by(PartsDisagree(message, file=part.path))


def _set_findings(parts: tuple[Part, ...], tensors: tuple[JoinedTensor, ...]) -> Iterator[Finding]:
    first, promised = parts[0].name, {positive(part.metadata, "split.tensors.count") for part in parts}
    if repeated := [name for name, count in Counter(tensor.name for tensor in tensors).items() if count > 1]:
        message = f"The splits repeat {some_of(repeated)}, so llama.cpp refuses them."
        yield Finding("error", Code.DUPLICATE_TENSOR, first, message, PartsDisagree.remedy, repeated[0])
    elif len(parts) > 1 and not any(part.fault for part in parts) and promised - {None, len(tensors)}:
        counts = some_of([f"{count:,}" for count in sorted(filter(None, promised))])
        yield PartsDisagree(f"The splits hold {len(tensors):,} tensors, but promise {counts}.", file=first).finding
    if long := [tensor for tensor in tensors if len(tensor.name.encode()) > _LONGEST_NAME_BYTES]:
        message = f"llama.cpp refuses a name of over {_LONGEST_NAME_BYTES} bytes, such as {long[0].name}."
        yield Finding(
            "warning",
            Code.LONG_NAME,
            long[0].file,
            message,
            "Shorten it, unless the file is for another program.",
            long[0].name,
        )


def _config(metadata: dict[str, Any], tensors: tuple[JoinedTensor, ...]) -> tuple[dict[str, Any], tuple[str, ...]]:
    architecture = metadata.get("general.architecture")
    if not isinstance(architecture, str):
        return {}, ()

    def stated(key: str) -> Any:
        return positive(metadata, f"{architecture}.{key}")

    config = llama.describe(tensors, "gguf", max(int(stated("attention.head_count") or 1), 1))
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
