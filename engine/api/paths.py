"""Cleans up paths that people have typed or pasted, and tells from a name what kind of file it is."""

import os
import re
from pathlib import Path
from urllib.parse import urlparse

from .errors import CannotOpen

WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".gguf", ".ggml", ".ckpt")
_TRAINING_CONFIG_NAME = re.compile(r".*\.(ya?ml|json)|training_args.*\.bin")
_OTHER_JSON_NAME = re.compile(
    r"((adapter_|generation_|tokenizer_|(pre)?processor_)?config|params|tokenizer|vocab|added_tokens|special_tokens_map"
    r"|chat_template|trainer_state|.*\.(index|wbrun))\.json"
)


def local_path(text: str) -> Path:
    """Return the absolute path that `text` names, or raise `CannotOpen` if it is empty or invalid.

    Unless a file has exactly that name, this undoes what shells and file managers add: surrounding spaces, quotes,
    backslash escapes, `~` and `file://`.
    """
    if not os.path.lexists(text):
        text = text.strip()
        if len(text) > 1 and text[0] + text[-1] in ('""', "''", "“”"):
            text = text[1:-1]
        if text.startswith("file://"):
            from urllib.request import url2pathname  # Imported late, because it imports http and ssl.

            text = url2pathname(urlparse(text).path)
        text = os.path.expanduser(text)  # noqa: PTH111 - Path.expanduser raises for an unknown user.
        if os.sep == "/" and "\\" in text and os.path.lexists(unescaped := re.sub(r"\\(.)", r"\1", text)):
            text = unescaped
    if not text or "\0" in text:
        raise CannotOpen("The path is empty or not valid.", remedy="Give a folder, a file or a Hub id.")
    path = Path(text).absolute()
    return path.resolve() if path.name == ".." else path


def is_training_config(path: str) -> bool:
    """Return whether a path is named like a training config: YAML, JSON that is not a model's, or training_args.bin.

    The file is not opened, since it may be on another host. If it turns out to be a model's JSON under an unusual name,
    reading it sets `TrainingConfig.is_model`.
    """
    name = re.split(r"[/\\]", path.strip().strip("\"'“”"))[-1].lower()
    return bool(_TRAINING_CONFIG_NAME.fullmatch(name)) and not _OTHER_JSON_NAME.fullmatch(name)
