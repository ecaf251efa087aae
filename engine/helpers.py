"""Small processes that work for the worker. Each ends when its input closes, even if the worker is killed."""

import os
import subprocess
import sys


def spawn(module: str, **environment: str) -> subprocess.Popen[bytes]:
    """Runs a module of the engine. -P keeps the current folder, which may be a download, off the import path."""
    return subprocess.Popen(
        (sys.executable, "-P", "-m", f"{__package__}.{module}"),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | environment,
        start_new_session=True,  # Ctrl+C is for the front end.
    )
