"""The list of panels. To add one, subclass `Panel` in a new folder here, and add that class to `PANELS`."""

from .adapter.panel import AdapterPanel
from .common.panel import Panel
from .diff.panel import DiffPanel
from .fit.panel import FitPanel
from .model.panel import ModelPanel
from .monitor.panel import MonitorPanel
from .sweep.panel import KernelsPanel

PANELS: tuple[type[Panel], ...] = (ModelPanel, AdapterPanel, DiffPanel, FitPanel, KernelsPanel, MonitorPanel)
"""The panels in the order of their tabs."""
