"""Checks that the Python files which `auto_map` names, and those that they import, are there. None is ever run."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import WeighbridgeError
from weighbridge.engine.api.findings import Finding, Severity
from weighbridge.engine.checkpoints import limits
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.corrections import Correction, Outcome
from weighbridge.engine.checkpoints.file_names import MODEL_CONFIG
from weighbridge.engine.checkpoints.json_files import read_json_object
from weighbridge.engine.util.units import abbreviated_list

from .trial import Trial

_OTHER_CONFIGS = ("tokenizer_config.json", "preprocessor_config.json", "processor_config.json")
_LOCAL_CLASS = re.compile(r"((?:\w[\w-]*/)*\w[\w-]*)\.\w+")
_RELATIVE_IMPORT = re.compile(rb"^[ \t]*from[ \t]+\.(\w+)[ \t]+import", re.MULTILINE)
_COPY_REMEDY = "Copy the Python files from the model that this one was made from."


def has_own_model_class(config: dict[str, Any]) -> bool:
    """Return whether `trust_remote_code=True` would load the model with the checkpoint's own code."""
    auto_map = config.get("auto_map")
    return isinstance(auto_map, dict) and any(key.startswith("AutoModel") for key in auto_map)


def check_custom_code(checkpoint: Checkpoint, trial: Trial) -> Iterator[Outcome]:
    folder = checkpoint.companion_folder
    if absent := absent_files(folder, checkpoint.config):
        yield from _model_code_missing(absent, trial)
    for file in _OTHER_CONFIGS:
        try:
            absent = absent_files(folder, read_json_object(folder / file, []))
        except WeighbridgeError:  # The check of the tokenizer reports a damaged file.
            continue
        if absent:
            message = f"{_needs(file, absent)}, so loading it with trust_remote_code=True fails."
            severity: Severity = "error" if trial.needs_other_code else "warning"
            yield Finding(severity, Code.CUSTOM_CODE_MISSING, file, message, _COPY_REMEDY)


def _needs(file: str, absent: list[str]) -> str:
    return f"The auto_map in {file} needs {abbreviated_list(absent)}, which the folder lacks"


def _model_code_missing(absent: list[str], trial: Trial) -> Iterator[Outcome]:
    if trial.needs_other_code:
        message = f"{_needs(MODEL_CONFIG, absent)}. transformers has no class of its own that fits these weights."
        yield Finding("error", Code.CUSTOM_CODE_MISSING, MODEL_CONFIG, message, _COPY_REMEDY)
        return
    message = f"{_needs(MODEL_CONFIG, absent)}, so loading with trust_remote_code=True fails."
    if not trial.fits:
        yield Finding("warning", Code.CUSTOM_CODE_MISSING, MODEL_CONFIG, message, _COPY_REMEDY)
        return
    message += " Without that option, transformers' own class loads the model."
    remedy = f"{_COPY_REMEDY} Or run `weighbridge repair`, which removes auto_map."
    yield Finding("warning", Code.CUSTOM_CODE_MISSING, MODEL_CONFIG, message, remedy)
    description = "Remove auto_map, whose files are absent, so that transformers' own class is always used."
    yield Correction(Code.CUSTOM_CODE_MISSING, MODEL_CONFIG, description, removed=("auto_map",))


def absent_files(folder: Path, config: dict[str, Any]) -> list[str]:
    """Return the files that the config's `auto_map` needs and the folder lacks. `repo--module` is on the Hub."""
    auto_map = config.get("auto_map")
    entries = auto_map.values() if isinstance(auto_map, dict) else [auto_map]
    references = [each for entry in entries for each in (entry if isinstance(entry, list) else [entry])]
    matches = (_LOCAL_CLASS.fullmatch(each) for each in references if isinstance(each, str) and "--" not in each)
    needed = list(dict.fromkeys(Path(f"{match[1]}.py") for match in matches if match))
    absent = []
    for file in needed:  # The list grows as imports are found.
        try:
            with (folder / file).open("rb") as source:
                modules = _RELATIVE_IMPORT.findall(source.read(limits.MAX_HEADER_BYTES))
        except OSError:
            absent.append(file.as_posix())
            continue
        needed += sorted({file.with_name(f"{module.decode()}.py") for module in modules} - set(needed))
    return absent
