"""Where jobs run: built in, in another Python, or on a host over ssh."""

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

_REMOTE = re.compile(
    r"ssh:(//)?(?P<host>(\w[\w.@-]*@)?(\w[\w.-]*|\[[0-9a-fA-F:]+\]))(:(?P<port>[0-9]{1,5}))?:?(?P<python>[/~].*|(?<=:)python[0-9.]*)?"
)
# One line that every shell leaves alone. It takes the current folder off the path, and reads the rest from its input.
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
_IN_AN_ENVIRONMENT = ("bin/python", "Scripts/python.exe", "python.exe")
FORMS = "builtin, the path of a Python or of its environment, or ssh://[USER@]HOST[:PORT][/PATH/TO/PYTHON]"


@dataclass(frozen=True, slots=True)
class EngineChoice:
    """With neither a `python` nor a `host`, it is the built-in one."""

    python: str | None = None
    host: str | None = None
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> "EngineChoice":
        """Raises a ValueError that is fit to show."""
        typed = re.sub(r"^([\"'])(.*)\1$", r"\2", text.strip())
        if typed.lower() in ("", "builtin", "built-in"):
            return cls()
        if typed.startswith("ssh:"):
            if not (remote := _REMOTE.fullmatch(typed)):
                raise ValueError(f"{text!r} does not name a host. Write ssh://[USER@]HOST[:PORT][/PATH/TO/PYTHON].")
            python = re.sub("^/~", "~", remote["python"] or "").rstrip("/")
            return cls(python or None, remote["host"], int(remote["port"]) if remote["port"] else None)
        path = Path(os.path.expanduser(typed)).absolute()  # noqa: PTH111 - Path's version raises on an unknown user.
        if not (interpreter := interpreter_at(path)):
            raise ValueError(f"There is no Python at {path}. An engine is {FORMS}.")
        return cls(str(interpreter))

    def __str__(self) -> str:
        if not self.host:
            return self.python or "builtin"
        port, python = f":{self.port}" if self.port else "", self.python or ""
        separator = {"~": "/", "p": ":"}.get(python[:1], "")  # Before a path in the home folder, or a bare name.
        return f"ssh://{self.host}{port}{separator}{python}"

    @property
    def label(self) -> str:
        return self.host or self.python or "Built in"

    def launch(self) -> Launch:
        if not self.host:
            return (
                Launch((self.python, "-c", _BOOTSTRAP), _delivery({}), self.python)
                if self.python
                else Launch(WORKER_COMMAND)
            )
        options = [word for name, value in _SSH_OPTIONS.items() for word in ("-o", f"{name}={value}")]
        python = self.python or "python3"
        if not re.search(r"(^|/)python[0-9.]*$", python):  # It is the environment's folder, or that one's bin.
            python = f"{python.removesuffix('/bin')}/bin/python"
        quoted = f"~/{shlex.quote(python[2:])}" if python.startswith("~/") else shlex.quote(python)
        port = ("-p", str(self.port)) if self.port else ()
        command = (
            *_ssh(),
            "-T",
            *options,
            *port,
            "--",
            self.host.replace("[", "").replace("]", ""),
            f"{quoted} -c '{_BOOTSTRAP}'",
        )
        return Launch(
            command,
            _delivery({protocol.PATIENCE_VARIABLE: str(protocol.PATIENCE_SECONDS)}),
            python,
            self.host,
            self.port,
        )


def _ssh() -> list[str]:
    """A path, which may hold spaces, or else a command line."""
    given = os.environ.get("WEIGHBRIDGE_SSH") or "ssh"
    with suppress(ValueError):
        if not shutil.which(given):
            return [word.strip('"') for word in shlex.split(given, posix=os.name != "nt")] or ["ssh"]
    return [given]


def interpreter_at(path: Path) -> Path | None:
    """Links are not resolved: it is the link that makes a virtual environment."""
    candidates = (path, *(path / inner for inner in _IN_AN_ENVIRONMENT))
    return next((each for each in candidates if os.path.isfile(each) and os.access(each, os.X_OK)), None)  # noqa: PTH113


def _delivery(environment: dict[str, str]) -> bytes:
    """The line that the bootstrap runs, and the archive that that reads."""
    packed, bootstrap = (
        _packed_engine(),
        (_folder("weighbridge.engine") / "runtime/bootstrap.py").read_text(encoding="utf-8"),
    )
    return f"exec({bootstrap!a}); sys.exit(main({len(packed)}, {environment!a}))\n".encode() + packed


def _folder(package: str) -> Path:
    spec = find_spec(package)
    assert spec and spec.origin
    return Path(spec.origin).parent


@cache
def _packed_engine() -> bytes:
    """Zip the engine's source with the two small libraries that it brings along: NVML's bindings and chardet."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for package in ("weighbridge.engine", "weighbridge.resources", "chardet"):
            folder = _folder(package)
            for path in folder.rglob("*"):
                if path.suffix in (".py", ".toml", ".bin"):
                    archive.write(path, f"{package.replace('.', '/')}/{path.relative_to(folder).as_posix()}")
        if (nvml := find_spec("pynvml")) and nvml.origin and nvml.origin.endswith("pynvml.py"):
            archive.write(nvml.origin, "pynvml.py")
    return buffer.getvalue()
