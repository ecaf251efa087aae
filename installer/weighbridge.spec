# PyInstaller supplies Python, all of its standard library, and the parts of Qt that are used. bundle.py adds the rest.
import os
import re
import sys

from PyInstaller.utils.hooks import collect_submodules

UNUSED = {"antigravity", "ensurepip", "idlelib", "lib2to3", "pydoc_data", "test", "this", "tkinter", "_tkinter"}
UNUSED |= {"turtle", "turtledemo", "venv", "readline", "curses", "_curses", "_curses_panel", "distutils", "nis", "dbm"}
UNUSED |= {"_dbm", "_gdbm"}
UNUSED_QT = re.compile(r"egl(fs|device)|vnc|linuxfb|minimal|vkkhr|gtk|[/\\]generic[/\\]|translations|Qt6?(Pdf|Qml|Quick|Virtual)|qpdf|virtualkeyboard|Qt6?Network|networkinformation|[/\\]tls[/\\]", re.I)
UNUSED_IMAGES = re.compile(r"imageformats[/\\](?!(lib)?qsvg)")
# Python's own, whose versions differ between distributions. Qt's come from the system, to match its drivers and fonts.
BUNDLED_FROM_THE_SYSTEM = ["libpython*", "libssl*", "libcrypto*", "libffi*", "libsqlite3*", "liblzma*", "libbz2*"]

standard = [each for name in sys.stdlib_module_names - UNUSED for each in {name, *collect_submodules(name, on_error="ignore")}]
qt = [f"PySide6.Qt{name}" for name in ("Core", "Gui", "Widgets", "Svg", "OpenGL", "OpenGLWidgets")]
analysis = Analysis(["entry.py"], hiddenimports=standard + qt, excludes=[*UNUSED, "setuptools", "numpy", "PIL"])
if sys.platform == "linux":
    analysis.exclude_system_libraries(list_of_exceptions=BUNDLED_FROM_THE_SYSTEM)
binaries, datas = (
    [entry for entry in entries if not (UNUSED_QT.search(entry[0]) or UNUSED_IMAGES.search(entry[0]))]
    for entries in (analysis.binaries, analysis.datas)
)

archive = PYZ(analysis.pure)
icon = os.path.join(DISTPATH, "icon.png") if sys.platform != "linux" else None
# Outside Linux a program is either for a console or for a window, so there is one of each.
programs = [
    EXE(archive, analysis.scripts, exclude_binaries=True, name=name, console=console, icon=icon)
    for name, console in [("weighbridge", True), ("weighbridge-window", False)][: 1 if sys.platform == "linux" else 2]
]
folder = COLLECT(*programs, binaries, datas, name="weighbridge")

if sys.platform == "darwin":
    kinds = {"CFBundleTypeName": "Model weights", "CFBundleTypeRole": "Viewer", "CFBundleTypeExtensions": ["safetensors", "gguf"]}
    BUNDLE(
        folder,
        name="Weighbridge.app",
        icon=icon,
        version=os.environ["WEIGHBRIDGE_VERSION"],
        info_plist={"CFBundleExecutable": "weighbridge-window", "LSBackgroundOnly": False, "CFBundleDocumentTypes": [kinds]},
    )
