"""The command line that does what a request does."""

import os
import shlex
import subprocess
from dataclasses import fields
from typing import Any, NamedTuple

from weighbridge.app.storage import settings
from weighbridge.engine.api import requests
from weighbridge.engine.api.requests import Request


class _Form(NamedTuple):
    """`positional` names fields. Every other one is a flag, unless it is the window's own business."""

    words: str
    positional: tuple[str, ...]
    unsaid: tuple[str, ...] = ()


_FORMS: dict[type, _Form] = {
    requests.WriteSample: _Form("sample", ("folder",)),
    requests.Inspect: _Form("inspect", ("path",)),
    requests.Check: _Form("check", ("path",)),
    requests.Load: _Form("load", ("path",)),
    requests.Describe: _Form("stats", ("path", "tensor"), ("file",)),
    requests.Survey: _Form("stats", ("path",)),
    requests.Decompose: _Form("spectrum", ("path", "module")),
    requests.Consolidate: _Form("consolidate", ("path", "target")),
    requests.Diff: _Form("diff", ("a", "b")),
    requests.Repair: _Form("repair", ("path", "target")),
    requests.Merge: _Form("merge", ("path", "target")),
    requests.Score: _Form("score", ("path",)),
    requests.Sweep: _Form("sweep", ("path",)),
    requests.Selftest: _Form("selftest", ()),
    requests.Fit: _Form("fit", ("path",), ("curve",)),
    requests.Measure: _Form("fit --measure", ("path",), ("tiled",)),
}
_FLAGS = {
    "against_config": "no-config",
    "budget_bytes": "budget",
    "chunks_tokens": "chunks",
    "four_bit": "qlora",
    "insist": "yes",
    "overrides": "set",
    "shard_bytes": "shard-size",
}


def command_line(request: Request[Any], engine: str = "builtin") -> str | None:
    """None for a request that only serves the window, such as a folder's listing."""
    if not (form := _FORMS.get(type(request))):
        return None
    flags = []
    for field in fields(request):
        value = getattr(request, field.name)
        if field.name not in form.positional + form.unsaid and value != field.default:
            flags += _flag(field.name, value)
    if {engine, settings.saved_engine()} != {"builtin"}:
        flags += ["--engine", engine]
    arguments = [value for name in form.positional if (value := getattr(request, name))]
    looks_like_flag = any(each.startswith("-") for each in arguments)
    rest = [*flags, "--", *arguments] if looks_like_flag else [*arguments, *flags]
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(["weighbridge", *form.words.split(), *rest])


def _flag(name: str, value: object) -> list[str]:
    flag = f"--{_FLAGS.get(name, name.replace('_', '-'))}"
    match value:
        case bool():
            return [flag]
        case tuple() if name == "overrides":
            return [word for each in value for word in (flag, each)]
        case tuple():
            return [flag, ",".join(map(str, value))]
        case int() if name.endswith("_bytes"):
            return [flag, _exact_size(value)]
    return [flag, str(value)]


def _exact_size(size_bytes: int) -> str:
    units = {"GiB": 1 << 30, "GB": 10**9, "MiB": 1 << 20, "MB": 10**6, "B": 1}
    return next(f"{size_bytes // scale}{unit}" for unit, scale in units.items() if not size_bytes % scale)
