"""Draws the icon as a PNG, from which PyInstaller makes each platform's own kind."""

import sys
from importlib.resources import files

from PySide6.QtCore import QSize
from PySide6.QtGui import QImageReader

reader = QImageReader(str(files("weighbridge.resources") / "icon.svg"))
reader.setScaledSize(QSize(512, 512))
sys.exit(not reader.read().save(sys.argv[1]))
