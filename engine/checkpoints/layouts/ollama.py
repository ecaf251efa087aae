"""The layout of Ollama's store: blobs/ has files named by their SHA-256, and manifests/ lists each model's blobs."""

import re
from dataclasses import replace
from pathlib import Path

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import BadJson, ShardMissing, Unsupported
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.formats import gguf_file
from weighbridge.engine.checkpoints.json_files import read_json_object
from weighbridge.engine.util.units import plural

from . import gguf
from .folder import Folder
from .grouping import FileGroup
from .layout import FileLayout, FolderLayout

BLOB_NAME = re.compile(r"sha256[-:](?P<digest>[0-9a-fA-F]{64})")
PULL_AGAIN = "Delete the blob if it is there, and run `ollama pull` again."
_BLOBS, _MANIFESTS = "blobs", "manifests"
_DEFAULT_TAG = "latest"
_MANIFEST_DEPTH = 4  # manifests/HOST/NAMESPACE/MODEL/TAG
_MODEL_TYPE = "application/vnd.ollama.image.model"


def _blobs_folder_of(manifest: Path) -> Path | None:
    """Return the store's blobs folder, or None if the path is not where a manifest would be."""
    parents = manifest.absolute().parents
    is_in_place = len(parents) > _MANIFEST_DEPTH and parents[_MANIFEST_DEPTH - 1].name == _MANIFESTS
    return blobs if is_in_place and (blobs := parents[_MANIFEST_DEPTH] / _BLOBS).is_dir() else None


def _read_manifest(manifest: Path, blobs: Path) -> dict[Path, object]:
    """Map each blob that the manifest lists to its media type."""
    contents = read_json_object(manifest, [])
    layers, config = contents.get("layers"), contents.get("config")
    found: dict[Path, object] = {}
    for layer in [*layers, *([config] if config else [])] if isinstance(layers, list) else [None]:
        if not (isinstance(layer, dict) and (match := BLOB_NAME.fullmatch(str(layer.get("digest"))))):
            message = f"{manifest.name} is not a valid Ollama manifest: it needs a list of layers with their digests."
            raise BadJson(message, file=manifest, remedy="Run `ollama pull` again.")
        names = [f"sha256{separator}{match['digest']}" for separator in "-:"]  # Early versions kept the colon.
        found[blobs / next((name for name in names if (blobs / name).exists()), names[0])] = layer.get("mediaType")
    return found


def blobs_at(path: Path) -> list[Path]:
    """Return the blobs that a manifest lists, or those in a folder. Any other path has none."""
    if path.is_dir():
        found = list(path.glob("sha256*"))
    else:
        found = list(_read_manifest(path, blobs)) if (blobs := _blobs_folder_of(path)) else []
    return sorted(blob for blob in found if BLOB_NAME.fullmatch(blob.name) and blob.is_file())


def _is_manifest(folder: Folder, group: FileGroup) -> bool:
    return bool(_blobs_folder_of(folder.path / group.entry))


def _open_manifest(folder: Folder, group: FileGroup) -> Job[Checkpoint]:
    """Open the blob with the model's weights, and add an error if any other blob of the manifest is absent."""
    manifest = folder.path / group.entry
    blobs = manifest.absolute().parents[_MANIFEST_DEPTH] / _BLOBS
    layers = _read_manifest(manifest, blobs)
    if not (weights := next((blob for blob, media_type in layers.items() if media_type == _MODEL_TYPE), None)):
        message = f"The manifest {group.entry} lists no GGUF weights, as for a cloud model or one in safetensors."
        raise Unsupported(message, file=manifest, remedy="Open the files that the model was made from.")
    checkpoint = yield from gguf.open_files(Folder(blobs), FileGroup((weights.name,)))
    absent = [
        ShardMissing(f"{blob.name}, which the manifest lists, is missing.", file=blob, remedy=PULL_AGAIN).finding
        for blob in layers
        if blob != weights and not blob.is_file()
    ]
    return replace(checkpoint, path=manifest, findings=(*checkpoint.findings, *absent))


def _has_default_manifest(folder: Folder) -> bool:
    return _DEFAULT_TAG in folder.names and bool(_blobs_folder_of(folder.path / _DEFAULT_TAG))


def _is_store(folder: Folder, entry: str | None) -> bool:
    if _has_default_manifest(folder):
        return entry in (None, _DEFAULT_TAG)
    names = [name for name in folder.names if not name.startswith(".")]
    is_blobs_folder = bool(names) and all(map(BLOB_NAME.match, names))
    return entry is None and (is_blobs_folder or {_BLOBS, _MANIFESTS} <= folder.names)


def _open_store(folder: Folder) -> Job[Checkpoint]:
    """Open a model's default tag if this is its folder of manifests, and otherwise the largest GGUF blob."""
    if _has_default_manifest(folder):
        return (yield from _open_manifest(folder, FileGroup((_DEFAULT_TAG,))))
    blobs = folder.subfolder(_BLOBS) if _BLOBS in folder.names else folder
    names = sorted(filter(BLOB_NAME.fullmatch, blobs.names))
    if not (weights := [name for name in names if blobs.format_of(name) is gguf_file.FORMAT]):
        cause = "the download did not finish" if any("-partial" in name for name in blobs.names) else "no blob is GGUF"
        raise ShardMissing(
            f"{folder.path} has no weights: {cause}.", file=folder.path, remedy="Run `ollama pull` again."
        )
    largest = max(weights, key=blobs.size_bytes)
    checkpoint = yield from gguf.open_files(blobs, FileGroup((largest,)))
    message = f"The folder holds {plural(len(weights), 'GGUF blob')}. Only the largest, {largest}, was opened."
    note = Finding("note", Code.OTHER_WEIGHTS, largest, message, "To examine a model, open its file under manifests/.")
    return replace(checkpoint, findings=(*checkpoint.findings, *([note] if len(weights) > 1 else [])))


STORE_LAYOUT = FolderLayout(_is_store, _open_store)
MANIFEST_LAYOUT = FileLayout(_is_manifest, _open_manifest)
