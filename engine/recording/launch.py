"""The environment in which a command's Python processes record themselves."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

FOLDER_VARIABLE = "WEIGHBRIDGE_RECORDING"
STARTUP_FOLDER = Path(__file__).parent / "startup"


def recording_environment(folder: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """Return `environment` with what makes Python load the recorder. Nothing else of ours becomes importable."""
    others = [each for each in environment.get("PYTHONPATH", "").split(os.pathsep) if each != str(STARTUP_FOLDER)]
    path = os.pathsep.join([str(STARTUP_FOLDER), *(others if any(others) else ())])
    return {**environment, "PYTHONPATH": path, FOLDER_VARIABLE: str(folder.absolute())}


def is_recording_from_startup() -> bool:
    """Return whether `weighbridge record` has loaded its own copy of the recorder into this process."""
    return "_weighbridge_recorder" in sys.modules
