"""Copies the small files that go with a model's weights, such as its tokenizer and its licence."""

import shutil
from fnmatch import fnmatch
from pathlib import Path

from weighbridge.engine.api.errors import reporting_read_errors
from weighbridge.engine.checkpoints.file_names import COMPANION_FILES
from weighbridge.engine.checkpoints.json_files import decode_text
from weighbridge.engine.checkpoints.sentence_modules import SENTENCE_CONFIGS, module_folders

_NAMED_TEMPLATES = "additional_chat_templates"


def copy_companions(source: Path, target: Path, patterns: tuple[str, ...] = COMPANION_FILES) -> None:
    """Copy the files that match `patterns` from one folder to another. JSON is re-encoded as plain UTF-8.

    The folder of named chat templates goes with the default template, and the modules of sentence-transformers go
    with the processor's config.
    """
    if "*processor_config.json" in patterns:
        patterns = (*patterns, *SENTENCE_CONFIGS)
        for module in module_folders(source):
            (target / module.name).mkdir(exist_ok=True)
            copy_companions(module, target / module.name, ("*",))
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
