"""The chart widgets that the panels build on, and their export."""

import os

os.environ["PYQTGRAPH_QT_LIB"] = "PySide6"  # pyqtgraph would otherwise prefer another installed Qt binding.
