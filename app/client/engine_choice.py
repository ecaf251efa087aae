"""The choice of engine (built in, another Python, or a host over ssh), and how to start each."""

import io
import os
import re
import shlex
import shutil
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from weighbridge.engine.api import protocol

from .spawning import WORKER_COMMAND, Launch

_SSH_ENGINE = re.compile(
    r"ssh:(//)?(?P<host>(\w[\w.@-]*@)?(\w[\w.-]*|\[[0-9a-fA-F:]+\]))(:(?P<port>[0-9]{1,5}))?:?(?P<python>[/~].*|(?<=:)python[0-9.]*)?"
)
# Safe in single quotes in any shell. It takes the current folder off the import path, and runs one line from stdin.
_BOOTSTRAP = 'import sys; sys.path[:] = filter(None, sys.path); exec(open(0, "rb", 0, closefd=False).readline())'
_SSH_OPTIONS = {
    "BatchMode": "yes",
    "StrictHostKeyChecking": "yes",
    "ClearAllForwardings": "yes",
    "RemoteCommand": "none",
    "ConnectTimeout": "15",
    "ServerAliveInterval": "5",
    "ServerAliveCountMax": "3",
}
_INTERPRETER_LOCATIONS = ("bin/python", "Scripts/python.exe", "python.exe")
ENGINE_SYNTAX = "builtin, the path of a Python or of its environment, or ssh://[USER@]HOST[:PORT][/PATH/TO/PYTHON]"


@dataclass(frozen=True, slots=True)
class EngineChoice:
    """An engine that the user has chosen. With neither `python` nor `host`, it is the built-in engine."""

    python: str | None = None
    host: str | None = None
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> "EngineChoice":
        """Parse an engine as it is written for --engine. Raises a ValueError that can be shown to the user."""
        typed = re.sub(r"^([\"'])(.*)\1$", r"\2", text.strip())
        if typed.lower() in ("", "builtin", "built-in"):
            return cls()
        if typed.startswith("ssh:"):
            if not (remote := _SSH_ENGINE.fullmatch(typed)):
                raise ValueError(f"{text!r} does not name a host. Write ssh://[USER@]HOST[:PORT][/PATH/TO/PYTHON].")
            python = re.sub("^/~", "~", remote["python"] or "").rstrip("/")
            return cls(python or None, remote["host"], int(remote["port"]) if remote["port"] else None)
        path = Path(os.path.expanduser(typed)).absolute()  # noqa: PTH111 - Path.expanduser raises for an unknown user.
        if not (interpreter := interpreter_at(path)):
            raise ValueError(f"There is no Python at {path}. An engine is {ENGINE_SYNTAX}.")
        return cls(str(interpreter))

    def __str__(self) -> str:
        if not self.host:
            return self.python or "builtin"
        port, python = f":{self.port}" if self.port else "", self.python or ""
        separator = {"~": "/", "p": ":"}.get(python[:1], "")  # Before a path in the home folder, or a bare name.
        return f"ssh://{self.host}{port}{separator}{python}"

    @property
    def label(self) -> str:
        """A short name for the status bar."""
        return self.host or self.python or "Built in"

    def launch(self) -> Launch:
        """Return the command, and any bytes for its stdin, that start a worker in this engine."""
        if not self.host:
            return (
                Launch((self.python, "-c", _BOOTSTRAP), _bootstrap_payload({}), self.python)
                if self.python
                else Launch(WORKER_COMMAND)
            )
        options = [word for name, value in _SSH_OPTIONS.items() for word in ("-o", f"{name}={value}")]
        python = self.python or "python3"
        if not re.search(r"(^|/)python[0-9.]*$", python):  # The path is an environment's folder or its bin folder.
            python = f"{python.removesuffix('/bin')}/bin/python"
        quoted = f"~/{shlex.quote(python[2:])}" if python.startswith("~/") else shlex.quote(python)
        port = ("-p", str(self.port)) if self.port else ()
        command = (
            *_ssh_command(),
            "-T",
            *options,
            *port,
            "--",
            self.host.replace("[", "").replace("]", ""),
            f"{quoted} -c '{_BOOTSTRAP}'",
        )
        return Launch(
            command,
            _bootstrap_payload({protocol.SILENCE_TIMEOUT_VARIABLE: str(protocol.SILENCE_TIMEOUT_SECONDS)}),
            python,
            self.host,
            self.port,
        )


def _ssh_command() -> list[str]:
    """Return the ssh command. WEIGHBRIDGE_SSH may give a program's path, which can have spaces, or a command line."""
    configured = os.environ.get("WEIGHBRIDGE_SSH") or "ssh"
    with suppress(ValueError):
        if not shutil.which(configured):
            return [word.strip('"') for word in shlex.split(configured, posix=os.name != "nt")] or ["ssh"]
    return [configured]


def interpreter_at(path: Path) -> Path | None:
    """Return the Python that `path` is or contains, or None.

    Symbolic links are not resolved, because that would leave the virtual environment.
    """
    for candidate in (path, *(path / location for location in _INTERPRETER_LOCATIONS)):
        if os.path.isfile(candidate) and os.access(candidate, os.X_OK):  # noqa: PTH113 - Path.is_file can raise.
            return candidate
    return None


def _bootstrap_payload(environment: dict[str, str]) -> bytes:
    """Return what `_BOOTSTRAP` reads from stdin: a line that runs `runtime/bootstrap.py`, then the zipped engine."""
    archive, bootstrap = (
        _zipped_engine(),
        (_package_folder("weighbridge.engine") / "runtime/bootstrap.py").read_text(encoding="utf-8"),
    )
    return f"exec({bootstrap!a}); sys.exit(main({len(archive)}, {environment!a}))\n".encode() + archive


def _package_folder(package: str) -> Path:
    spec = find_spec(package)
    assert spec and spec.origin
    return Path(spec.origin).parent


@cache
def _zipped_engine() -> bytes:
    """Zip the engine's source with the two small libraries that it brings along: NVML's bindings and chardet."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for package in ("weighbridge.engine", "weighbridge.resources", "chardet"):
            folder = _package_folder(package)
            for path in folder.rglob("*"):
                if path.suffix in (".py", ".toml", ".bin", ".jsonl"):
                    archive.write(path, f"{package.replace('.', '/')}/{path.relative_to(folder).as_posix()}")
        if (nvml := find_spec("pynvml")) and nvml.origin and nvml.origin.endswith("pynvml.py"):
            archive.write(nvml.origin, "pynvml.py")
    return buffer.getvalue()
