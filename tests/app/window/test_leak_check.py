"""The fixture that fails a test which leaves a widget behind."""

import pytest
from PySide6.QtWidgets import QLabel

from weighbridge.app.window.charts.plotting import Chart


def test_a_widget_with_no_parent_fails_the_check_by_name(no_leaked_widgets):
    stray = QLabel(accessibleName="forgotten")
    with pytest.raises(AssertionError, match=f"left behind: QLabel {stray.accessibleName()}"):
        no_leaked_widgets()


def test_a_deleted_chart_takes_pyqtgraphs_hidden_menus_with_it(no_leaked_widgets):
    (chart := Chart("Any chart")).deleteLater()
    no_leaked_widgets()
    with pytest.raises(RuntimeError, match="already deleted"):
        chart.isVisible()
