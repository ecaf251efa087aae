"""Finds the files of a tokenizer or a processor that cannot be read."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import WeighbridgeError
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.json_files import decode_text
from weighbridge.engine.checkpoints.tokenizer_files.files import (
    CHAT_TEMPLATE_FILE,
    GENERATION_CONFIG,
    LEGACY_FILES,
    PROCESSOR_TEMPLATE_FILE,
    TOKENIZER_CONFIG,
    TokenizerFiles,
)
from weighbridge.engine.checkpoints.tokenizer_files.reading import (
    START_BYTES,
    BadTokenizer,
    read_bytes,
    read_object,
    read_text,
)
from weighbridge.engine.checkpoints.tokenizer_files.vocabularies import MERGES_FILE, read_model, require_ids
from weighbridge.engine.runtime.requirements import install_remedy

from .settings import require_tokenizer_settings

PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json")
_MAX_SPARE_BYTES = 1 << 20  # Of a larger vocabulary that the loader does not read, only the start is read.
_NOT_READ = "transformers does not read it here, but other programs may."
_FALLS_BACK = "transformers ignores it in silence, and generates with the settings in config.json."

Reader = Callable[[Path], object]


def damaged_files(files: TokenizerFiles) -> Iterator[Finding]:
    """Yield a finding for each damaged file: an error if transformers reads the file, and otherwise a warning."""
    loaded = next(iter(files.vocabulary_files), None)
    yield from _vocabulary_findings(files, loaded)
    for name, read, why_it_loads in _other_files(files, loaded):
        if name not in files.paths:
            continue
        try:
            with suppress(ImportError):
                read(files.paths[name])
            finding = _encoding_finding(files.paths[name])
        except WeighbridgeError as error:
            finding = error.finding
        if finding and why_it_loads:
            finding = replace(finding, severity="warning", message=f"{finding.message} {why_it_loads}")
        if finding:
            yield finding


def _vocabulary_findings(files: TokenizerFiles, loaded: str | None) -> Iterator[Finding]:
    if isinstance(error := files.vocabulary, ImportError):
        message = f"{loaded} was not checked, because the engine lacks the package {error.name}."
        yield Finding("note", Code.TOKENIZER_UNCHECKED, loaded, message, install_remedy([str(error.name)]))
    elif isinstance(error, BadTokenizer) and files.has_custom_code and loaded != "tokenizer.json":
        message = f"{error} The model's own code may still read it."
        yield replace(error.finding, severity="warning", message=message)
    elif isinstance(error, WeighbridgeError):
        yield error.finding
    elif loaded and (finding := _encoding_finding(files.paths[loaded])):
        yield finding


def _other_files(files: TokenizerFiles, loaded: str | None) -> Iterator[tuple[str, Reader, str | None]]:
    """Yield each file's name and its reader, and the reason why damage to it does not stop a load, if there is one."""
    special_tokens, added_tokens = LEGACY_FILES
    if_legacy = None if files.reads_legacy_files else _NOT_READ
    has_processor = any(name in files.paths for name in PROCESSOR_FILES)
    yield TOKENIZER_CONFIG, require_tokenizer_settings, None
    yield special_tokens, require_tokenizer_settings, if_legacy
    yield added_tokens, lambda path: require_ids(read_object(path), path), if_legacy
    yield CHAT_TEMPLATE_FILE, read_text, None
    yield PROCESSOR_TEMPLATE_FILE, _read_processor_template, None if has_processor else _NOT_READ
    yield GENERATION_CONFIG, read_object, None if _starts_a_list(files.paths.get(GENERATION_CONFIG)) else _FALLS_BACK
    yield from ((name, read_object, None) for name in PROCESSOR_FILES)
    yield from ((name, read_model, None) for name in ("source.spm", "target.spm"))
    if loaded != "vocab.json":
        yield MERGES_FILE, _briefly(read_text), _NOT_READ
    elif not isinstance(files.vocabulary, WeighbridgeError):
        yield MERGES_FILE, read_text, None
    for name, read in files.vocabulary_files.items():
        if name != loaded:
            # A translation model splits text with SentencePiece, and takes the ids from vocab.json.
            is_read = loaded == "vocab.json" and name.endswith(".model")
            yield name, _briefly(read), None if is_read else _NOT_READ


def _starts_a_list(path: Path | None) -> bool:
    """Return whether a file holds a JSON list, which transformers parses and then fails on."""
    with suppress(WeighbridgeError):
        return bool(path and read_bytes(path, START_BYTES).lstrip().startswith(b"["))
    return False


def _briefly(read: Reader) -> Reader:
    def read_if_small(path: Path) -> object:
        return len(read_bytes(path, _MAX_SPARE_BYTES)) < _MAX_SPARE_BYTES and read(path)

    return read_if_small


def _read_processor_template(path: Path) -> None:
    if "chat_template" not in read_object(path):
        raise BadTokenizer(f"{path.name} has no field chat_template.", file=path)


def _encoding_finding(path: Path) -> Finding | None:
    """Return a finding if a text file is not plain UTF-8. Only the start of a large one is read."""
    if path.suffix not in (".json", ".jinja", ".txt"):
        return None
    raw = read_bytes(path, _MAX_SPARE_BYTES)
    if len(raw) == _MAX_SPARE_BYTES:
        raw = b"" if json.detect_encoding(raw) == "utf-8" else raw[:START_BYTES]
    if not (encoding := decode_text(raw)[1]):
        return None
    remedy = "Save it as UTF-8 without a BOM."
    if path.suffix != ".json" and raw.startswith("\ufeff".encode()):
        message = f"{path.name} starts with a byte order mark, which transformers takes for part of the text."
        return Finding("warning", Code.BAD_TOKENIZER, path.name, message, remedy)
    message = f"{path.name} is saved {encoding}, and transformers reads only plain UTF-8."
    code = Code.CONFIG_ENCODING if path.suffix == ".json" else Code.BAD_TOKENIZER
    return Finding("error", code, path.name, message, remedy)
