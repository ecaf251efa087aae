"""Copies the small files that go with a model's weights, such as its tokenizer and its licence."""

import shutil
from fnmatch import fnmatch
from pathlib import Path

from weighbridge.engine.api.errors import reporting_read_errors
from weighbridge.engine.checkpoints.file_names import COMPANION_FILES
from weighbridge.engine.checkpoints.json_files import decode_text

_NAMED_TEMPLATES = "additional_chat_templates"


def copy_companions(source: Path, target: Path, patterns: tuple[str, ...] = COMPANION_FILES) -> None:
    """Copy the files that match `patterns` from one folder to another. JSON is re-encoded as plain UTF-8.

    The folder of named chat templates goes with the default template.
    """
    with reporting_read_errors(source):
        paths = sorted(path for path in source.iterdir() if any(fnmatch(path.name, each) for each in patterns))
    paths = [path for path in paths if path.is_file() and not path.name.startswith(".")]
    for path in paths:
        with reporting_read_errors(path):
            text, odd_encoding = decode_text(path.read_bytes()) if path.suffix == ".json" else ("", None)
        if odd_encoding:
            (target / path.name).write_bytes(text.encode())
        else:
            shutil.copyfile(path, target / path.name)
    if "chat_template.*" in patterns and (source / _NAMED_TEMPLATES).is_dir():
        (target / _NAMED_TEMPLATES).mkdir(exist_ok=True)
        copy_companions(source / _NAMED_TEMPLATES, target / _NAMED_TEMPLATES, ("*.jinja",))
