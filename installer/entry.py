"""The frozen program. Weighbridge is named in a string, so that PyInstaller leaves its packages to `bundle.py`."""

import importlib
import sys
from pathlib import Path

if sys.platform == "darwin":  # codesign allows only code where PyInstaller looks.
    sys.path.append(str(Path(sys.executable).parents[1] / "Resources" / "packages"))
sys.dont_write_bytecode = True  # What is installed stays as the package manager knows it.
importlib.import_module("weighbridge.app.main").main()
