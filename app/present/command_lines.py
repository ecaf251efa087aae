"""Turns a request into the equivalent command line, for "Copy as a command"."""

import os
import shlex
import subprocess
from typing import Any

from weighbridge.app.storage import settings
from weighbridge.engine.api.options import Option, options_of
from weighbridge.engine.api.requests import Request


def command_line(request: Request[Any], engine: str = "builtin") -> str | None:
    """Return the command that runs `request` on `engine`, quoted for this system's shell, with defaults left out.

    Returns None for a request that has no command, such as listing a folder. Settings that came from a training config
    are written as flags, so that the command works without that file.
    """
    if not request.job.command:
        return None
    arguments, flags = [], []
    for option in options_of(type(request)).values():
        value = getattr(request, option.name)
        if option.positional:
            arguments += [value] if value else []
        elif value != option.default:
            flags += _flag_words(option, value)
    if engine != "builtin" or settings.saved_engine() != "builtin":
        flags += ["--engine", engine]
    looks_like_flag = any(argument.startswith("-") for argument in arguments)
    words = [*flags, "--", *arguments] if looks_like_flag else [*arguments, *flags]
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join(["weighbridge", *request.job.command.split(), *words])


def _flag_words(option: Option, value: Any) -> list[str]:
    """Return the words that set `option` to `value` on a command line."""
    flag = option.flags[0]
    if option.value_type is bool:
        return [option.off_flag if option.off_flag and not value else flag]
    if option.repeatable:
        return [word for item in value for word in (flag, item)]
    return [flag, option.format(value)]
