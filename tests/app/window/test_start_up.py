"""What the window does and does not do before it is up."""

import subprocess
import sys

from weighbridge.app.window.shell.panel_tabs import PanelTabs

SHOW = """
import sys
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication
from weighbridge.app.window.charts import preloading
from weighbridge.app.window.launch import show_window

app = QApplication([])
window = show_window(app)
window.grab()
print(sorted({"numpy", "pyqtgraph", "torch"} & set(sys.modules)))
window.tabs.setCurrentWidget(window.tabs.panels["Kernels"])

def report():
    print(window.memory.findChild(sys.modules["pyqtgraph"].PlotWidget) is not None)
    window.close()

preloading.build_in_turn(window, lambda: QTimer.singleShot(50, report))
app.exec()
"""


def test_the_window_is_drawn_before_the_chart_library_is_imported_and_gets_its_chart_afterwards(qapp):
    done = subprocess.run([sys.executable, "-c", SHOW], capture_output=True, text=True, timeout=80, check=True)
    assert done.stdout.split() == ["[]", "True"] and "Traceback" not in done.stderr


def test_a_tab_that_is_selected_before_its_panel_is_placed_shows_that_panel(window):
    tabs = PanelTabs(window.model.context)
    tabs.panels["Fit"].errors_changed.emit(True)
    tabs.setCurrentWidget(tabs.panels["Diff"])
    assert tabs.currentWidget() is tabs.current is tabs.panels["Diff"]

    list(tabs.place_panels())
    assert [tabs.widget(index) for index in range(tabs.count())] == list(tabs.panels.values())
    assert tabs.currentWidget() is tabs.panels["Diff"] and "errors" in tabs.tabText(tabs.indexOf(tabs.panels["Fit"]))
    tabs.deleteLater()
