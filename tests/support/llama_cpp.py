"""Asks the real llama.cpp whether it loads a GGUF file, and builds the smallest model that it accepts.

Run as a script, this module loads each path that it reads, so that a failed assertion in llama.cpp ends only it.
"""

import ctypes
import math
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

_DONE = "load finished: "


def find_library():
    """Return the libllama that belongs to the llama.cpp on PATH, or None."""
    if not (program := shutil.which("llama-cli")):
        return None
    folder = Path(program).resolve().parent
    return next((path for name in ("so", "dylib") for path in folder.parent.glob(f"*/libllama.{name}")), None)


class LlamaCpp:
    """A process that has llama.cpp's library loaded. It is started again whenever a file ends it."""

    def __init__(self):
        self._process = None

    def refusal(self, path):
        """Return llama.cpp's reason for refusing the file, or None if it loads it."""
        self._process = self._process or subprocess.Popen(
            [sys.executable, "-I", __file__, find_library()],
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | {"GGML_NO_BACKTRACE": "1"},
            errors="replace",
        )
        print(path, file=self._process.stdin, flush=True)
        log = []
        for line in self._process.stderr:
            if _DONE in line:
                return None if line.endswith("True\n") else "".join(each for each in log if "error" in each) or log[-1]
            log.append(line)
        self.close()
        return f"crashed: {log[-1:]}"

    def close(self):
        if self._process:
            self._process.communicate()
        self._process = None

    def smallest_model(self, path, architecture, metadata):
        """Add the keys and tensors that llama.cpp asks for until it loads the file. Return the metadata and shapes.

        Raises `ValueError` if llama.cpp refuses the file for another reason.
        """
        metadata, shapes, latest, previous = dict(metadata), {}, {}, None
        while reason := self.refusal(write_header(path, architecture, metadata, shapes)):
            if reason == previous:
                raise ValueError(reason)
            previous = reason
            if match := re.search(r"missing tensor '(.+)'|tensor '(.+)' not found", reason):
                name = match[1] or match[2]
                shapes[name] = latest.get(re.sub(r"\d+\.", "", name), (7,))
            elif match := re.search(r"tensor '(.+)' has wrong shape; expected ([\d, ]+), got", reason):
                shape = tuple(map(int, match[2].split(",")))[::-1]
                shapes[match[1]] = latest[re.sub(r"\d+\.", "", match[1])] = shape
            elif match := re.search(rf"key not found in model: {architecture}\.(\S+)", reason):
                metadata[match[1]] = 1
            elif match := re.search(rf"key {architecture}\.(\S+) has wrong type u32 but .* (f32|bool)", reason):
                metadata[match[1]] = 1.0 if match[2] == "f32" else True
        return metadata, shapes


def write_header(path, architecture, metadata, shapes):
    """Write a GGUF file whose tensors are holes. Keys outside `tokenizer` get the architecture's prefix.

    Python's numbers become uint32 and float32. For another type, give the value as a (value, GGUFValueType) pair.
    """
    import gguf
    import numpy as np

    writer = gguf.GGUFWriter(path, architecture)
    for key, value in metadata.items():
        if not isinstance(value, tuple):
            value = value, gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(
            key if key.startswith(("tokenizer.", "general.", "xielu.")) else f"{architecture}.{key}", *value
        )
    sizes = {name: 4 * math.prod(shape) for name, shape in shapes.items()}
    for name, shape in shapes.items():
        writer.add_tensor_info(name, shape, np.float32, sizes[name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    os.truncate(path, sum(writer.ggml_pad(size, 32) for size in (path.stat().st_size, *sizes.values())))
    return path


class _Parameters(ctypes.Structure):
    """Room for `llama_model_params`, whose fields change between versions. Only its defaults are used."""

    _fields_ = (("bytes", ctypes.c_uint64 * 64),)


def _serve(library):
    llama = ctypes.CDLL(library)
    llama.llama_backend_init()
    llama.llama_model_default_params.restype = _Parameters
    llama.llama_model_load_from_file.restype = ctypes.c_void_p
    for line in sys.stdin:
        model = llama.llama_model_load_from_file(line.strip().encode(), llama.llama_model_default_params())
        llama.llama_model_free(ctypes.c_void_p(model))
        print(f"{_DONE}{bool(model)}", file=sys.stderr, flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1])
