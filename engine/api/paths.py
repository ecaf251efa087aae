"""Paths as people type and paste them."""

import os
import re
from pathlib import Path
from urllib.parse import urlparse

from .errors import CannotOpen

WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".gguf", ".ggml", ".ckpt")


def local_path(text: str) -> Path:
    """Undo what shells and file managers add: spaces, quotes, escapes, `~`, `file://`. A name that exists is kept."""
    if not os.path.lexists(text):
        text = text.strip()
        if len(text) > 1 and text[0] + text[-1] in ('""', "''", "“”"):
            text = text[1:-1]
        if text.startswith("file://"):
            from urllib.request import url2pathname  # It brings in the whole of http and ssl.

            text = url2pathname(urlparse(text).path)
        text = os.path.expanduser(text)  # noqa: PTH111 - Path's version raises on an unknown user.
        if os.sep == "/" and "\\" in text and os.path.lexists(plain := re.sub(r"\\(.)", r"\1", text)):
            text = plain
    if not text or "\0" in text:
        raise CannotOpen("The path is empty or not valid.", remedy="Give a folder, a file or a Hub id.")
    path = Path(text).absolute()
    return path.resolve() if path.name == ".." else path
