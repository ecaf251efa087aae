"""Opens a Hugging Face model or a PEFT adapter, from its folder or from any one of its files."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import CannotOpen, PartMissing, WeighbridgeError, reading
from ..events import HyperparametersRead, Job
from ..findings import Finding
from ..progress import PartProgress
from ..results import Kind
from ..units import plural, some_of
from . import hyperparameters
from .formats import read_file
from .json_files import read_object
from .layout import ADAPTER_CONFIG, MODEL_CONFIG, WeightSet, default_set, find_sets, is_companion, weight_map
from .loader_findings import loader_findings
from .stored import Checkpoint, Part


def open_checkpoint(path: Path) -> Job[Checkpoint]:
    """Read every header. A part that cannot be read becomes a finding, so that one run reports them all."""
    # Links are not resolved: in the Hub cache, a part's siblings lie beside the link and not beside its target.
    whole_folder = path.is_dir() or is_companion(path.name)
    folder = path if path.is_dir() else path.parent
    with reading(folder):
        names = {entry.name for entry in folder.iterdir()}
    sets = find_sets(names)
    if path.name == MODEL_CONFIG:  # A folder can hold both a model and an adapter.
        sets.sort(key=lambda found: found.entry.startswith("adapter_model"))
    if whole_folder and not sets:
        raise _no_weights(folder, names)
    chosen = default_set(sets) if whole_folder else _set_holding(path, sets)

    findings: list[Finding] = []
    kind: Kind = "adapter" if chosen.entry.startswith("adapter_model") else "model"
    if ADAPTER_CONFIG in names and MODEL_CONFIG not in names:
        kind = "adapter"
    config = _read_config(folder, names, kind, findings)
    if kind == "model":
        yield HyperparametersRead(hyperparameters.from_config(config))

    mapping = _read_index(folder, chosen, findings)
    files = sorted(set(mapping.values()), key=lambda name: (len(name), name)) or list(chosen.files)
    parts = yield from _read_parts([folder / file for file in files], findings)
    findings += _set_findings(chosen, mapping, parts)
    if not any(finding.file in (MODEL_CONFIG, ADAPTER_CONFIG) for finding in findings):
        findings += loader_findings(chosen, kind, config, names)
    if whole_folder:
        findings += _other_sets(chosen, files, sets)
    return Checkpoint(
        folder if whole_folder and chosen == default_set(find_sets(names)) else path,
        kind,
        config,
        parts,
        tuple(findings),
    )


def _set_holding(path: Path, sets: list[WeightSet]) -> WeightSet:
    for found in sets:
        if path.name == found.index or (path.name in found.files and (found.index or found.numbered)):
            return found
    for found in sets:  # An index may list files of any name.
        if found.index:
            with suppress(WeighbridgeError):
                if path.name in weight_map(found.index, read_object(path.parent / found.index, [])).values():
                    return found
    return WeightSet((path.name,))


def _no_weights(folder: Path, names: set[str]) -> WeighbridgeError:
    if names & {MODEL_CONFIG, ADAPTER_CONFIG}:
        return PartMissing(
            f"{folder} has a config, but no safetensors or .bin weights.",
            file=folder,
            remedy="Download or copy the weights into this folder.",
        )
    inner = sorted({config.parent.name for config in folder.glob("*/*config.json")})
    return CannotOpen(
        f"{folder} holds no safetensors or PyTorch weights.",
        file=folder,
        remedy=f"Open a folder inside it: {some_of(inner)}." if inner else "Open the folder that holds the weights.",
    )


def _read_config(folder: Path, names: set[str], kind: Kind, findings: list[Finding]) -> dict[str, Any]:
    name = ADAPTER_CONFIG if kind == "adapter" else MODEL_CONFIG
    try:
        return read_object(folder / name, findings) if name in names else {}
    except WeighbridgeError as error:
        findings.append(error.finding)
        return {}


def _read_index(folder: Path, chosen: WeightSet, findings: list[Finding]) -> dict[str, str]:
    if not chosen.index:
        return {}
    try:
        return weight_map(chosen.index, read_object(folder / chosen.index, findings))
    except WeighbridgeError as error:
        if not chosen.files:
            raise
        findings.append(error.finding)
        return {}


def _read_parts(paths: list[Path], findings: list[Finding]) -> Job[tuple[Part, ...]]:
    sizes = [_size_bytes(path) for path in paths]
    progress = PartProgress("Reading headers", [(path.name, size) for path, size in zip(paths, sizes, strict=True)])
    yield progress.plan
    parts = []
    for path, size_bytes in zip(paths, sizes, strict=True):
        yield progress.start()
        try:
            format_name, contents = read_file(path)
            parts.append(Part(path, size_bytes, format_name, contents.tensors))
            findings += contents.findings
        except WeighbridgeError as error:
            parts.append(Part(path, size_bytes, fault=error))
            findings.append(error.finding)
        yield from progress.finish(ok=not parts[-1].fault)
    return tuple(parts)


def _size_bytes(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0  # Reading the part says why.


def _set_findings(chosen: WeightSet, mapping: dict[str, str], parts: tuple[Part, ...]) -> Iterator[Finding]:
    stored = {tensor.name for part in parts for tensor in part.tensors}
    unread = {part.path.name for part in parts if part.fault}
    if lost := [name for name, file in mapping.items() if name not in stored and Path(file).name not in unread]:
        yield Finding(
            "error",
            "stale-index",
            chosen.index,
            f"The index lists {plural(len(lost), 'tensor')} that no part holds: {some_of(lost)}.",
            "The index and the parts come from different saves. Download or save the model again, in an empty folder.",
            lost[0],
        )
    elif not stored and not unread:
        message = f"{chosen.entry} holds no tensors."
        yield Finding("error", "no-tensors", chosen.entry, message, "Export it again from the training checkpoint.")


def _other_sets(chosen: WeightSet, files: list[str], sets: list[WeightSet]) -> Iterator[Finding]:
    if others := [found.entry for found in sets if found != chosen and found.entry not in files]:
        yield Finding(
            "note",
            "other-weights",
            others[0],
            f"This is about {chosen.entry}. The folder also holds {some_of(others)}, which was not examined.",
            "To examine it, open that file itself.",
        )
