"""The files in which sentence-transformers keeps a model's pooling, its projections and its prompts."""

import json
import re
from pathlib import Path

from weighbridge.engine.api.errors import reporting_read_errors

from . import limits

SENTENCE_MODULES = "modules.json"
SENTENCE_CONFIGS = (SENTENCE_MODULES, "config_sentence_transformers.json", "sentence_*_config.json")
_FOLDER_NAME = re.compile(r"\w[\w.-]*")


def module_folders(folder: Path) -> list[Path]:
    """Return the subfolders that modules.json lists, such as 1_Pooling, if they exist."""
    if not (path := folder / SENTENCE_MODULES).is_file():
        return []
    with reporting_read_errors(path), path.open("rb") as file:
        raw = file.read(limits.MAX_HEADER_BYTES)
    try:
        names = [module["path"] for module in json.loads(raw)]
        return [folder / name for name in names if _FOLDER_NAME.fullmatch(name) and (folder / name).is_dir()]
    except (ValueError, TypeError, KeyError, RecursionError, OSError):  # sentence-transformers cannot read it either.
        return []
