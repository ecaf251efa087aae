"""Runs as each Python of a recorded command starts. It arms the recorder, then runs the sitecustomize that it hides.

This is the user's Python, which may be old and may not have Weighbridge. The recorder is loaded by its path.
"""

import importlib.util
import os
import sys

HERE = os.path.dirname(__file__)  # noqa: PTH120 (pathlib would slow the start of every process.)
PACKAGE = "_weighbridge_recorder"
OLDEST_PYTHON = (3, 11)


def _arm_recorder(folder: str) -> None:
    spec = importlib.util.spec_from_file_location(PACKAGE, os.path.dirname(HERE) + "/__init__.py")  # noqa: PTH120
    if spec is None or spec.loader is None:
        return
    package = sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    if sys.version_info >= OLDEST_PYTHON:
        package._start(folder, is_reserved=True)
    else:
        package.when_imported("torch", _decline)


def _decline(_torch: object) -> None:
    """Say that this Python is too old, and keep the processes that it starts from saying it again."""
    os.environ.pop("WEIGHBRIDGE_RECORDING", None)
    version = ".".join(map(str, sys.version_info[:2]))
    sys.stderr.write(f"weighbridge: recording needs Python 3.11 or later, and this is {version}. The run goes on.\n")


def _run_hidden_sitecustomize() -> None:
    this = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    sys.path[:] = [each for each in sys.path if each != HERE]
    try:
        if "WEIGHBRIDGE_RECORDING" in os.environ:
            _arm_recorder(os.environ["WEIGHBRIDGE_RECORDING"])
    finally:
        _run_hidden_sitecustomize()
