"""A set in llama.cpp's formats from before GGUF: x.bin, x.bin.1, x.bin.2 and so on."""

import re

from weighbridge.engine.api.events import HyperparametersRead, Job
from weighbridge.engine.checkpoints import hyperparameters, limits, llama
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.formats import ggml_file
from weighbridge.engine.checkpoints.weight_sets import WeightSet

from . import ranks
from .folder import Folder

_NUMBERED = re.compile(r"(?P<base>.+)\.(?P<number>[1-9][0-9]{0,3})")
_ASSUMED = {"rms_norm_eps": 1e-6, "max_position_embeddings": 2048, "rope_theta": 10000.0}  # Llama 1's.


def _siblings(folder: Folder, name: str) -> tuple[str, dict[int, str]]:
    """The first part's name, and the parts that are there."""
    base = numbered["base"] if (numbered := _NUMBERED.fullmatch(name)) else name
    matches = filter(None, map(_NUMBERED.fullmatch, folder.names))
    present = {int(match["number"]): match[0] for match in matches if match["base"] == base}
    return base, dict(sorted((present | ({0: base} if base in folder.names else {})).items()))


def claims(folder: Folder, chosen: WeightSet) -> bool:
    names = () if chosen.index or chosen.numbered else _siblings(folder, chosen.entry)[1].values()
    return any(folder.format_of(name) == ggml_file.NAME for name in names)


def _files(folder: Folder, entry: str) -> Job[list[str]]:
    """Those in the folder, with any gaps. The tensors' widths add only the parts that are missing at the end."""
    base, present = _siblings(folder, entry)
    for name in sorted(present.values(), key=lambda name: name != entry):
        part, _ = yield from folder.read_part(name)
        if count := ranks.implied_count([part]):
            break
    if count == 1 and name == entry:  # A whole model. Its look-alikes are copies, such as wget makes.
        return [entry]
    limits.require(folder.path / entry, count or 0, limits.PARTS, "parts")
    return [base, *(f"{base}.{number}" for number in range(1, max(count or 0, max(present) + 1)))]


def open_set(folder: Folder, chosen: WeightSet) -> Job[Checkpoint]:
    files = yield from _files(folder, chosen.entry)
    parts = ranks.with_set_faults((yield from folder.read_parts(files)))
    tensors, copies = ranks.join(parts)
    header = next((part.metadata for part in parts if part.format == ggml_file.NAME), None)
    config = llama.describe(tensors, "meta", header["n_head"]) | _ASSUMED if header else {}
    yield HyperparametersRead(hyperparameters.from_config(config))
    return Checkpoint(
        path=folder.path,
        format=header["variant"] if header else ggml_file.NAME,
        parts=parts,
        tensors=tensors,
        findings=folder.all_findings(parts),
        naming="meta",
        config=config,
        assumed=tuple(_ASSUMED) if header else (),
        copies=copies,
    )
