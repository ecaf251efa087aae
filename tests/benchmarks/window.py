"""How soon the window is up, and the longest stall of its event loop. Run it with `make bench-window`."""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from PySide6.QtCore import QEventLoop, Qt, QTimer
from PySide6.QtWidgets import QApplication

from support.written_runs import append, step_record, write_run
from weighbridge.app.window.charts import preloading
from weighbridge.app.window.launch import show_window

LONG_RUN_STEPS, FOLLOWED_STEPS, STARTS = 1_000_000, 20_000, 15
# The real entry point, patched to print a line when the window has been painted and the event loop is first idle.
START = """
import os, sys
from PySide6.QtCore import QTimer
from weighbridge.app.main import main
from weighbridge.app.window import theme
style = theme.apply_style_sheet
def style_and_watch(window):
    type(window).paintEvent = lambda *_: QTimer.singleShot(0, lambda: (print(flush=True), os._exit(0)))
    style(window)
theme.apply_style_sheet = style_and_watch
main()
"""
# The peer: one empty pyqtgraph plot, which prints its line at the same moment.
BARE_START = """
import os
from PySide6.QtCore import QTimer
import pyqtgraph as pg
class Plot(pg.PlotWidget):
    def paintEvent(self, event):
        super().paintEvent(event)
        QTimer.singleShot(0, lambda: (print(flush=True), os._exit(0)))
app, plot = pg.mkQApp(), Plot()
plot.show()
app.exec()
"""
# The real entry point again, which prints its line when the chart below the panels is first painted.
CHART_START = """
import os
from weighbridge.app.main import main
from weighbridge.app.window.shell.recent_memory_chart import RecentMemoryChart
RecentMemoryChart.paintEvent = lambda *_: (print(flush=True), os._exit(0))
main()
"""
PREPARE = """
import sys
import numpy as np
from safetensors.numpy import save_file
from transformers import AutoModelForCausalLM
model = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
model.save_pretrained(sys.argv[1], max_shard_size="60MB")
names = (f"model.layers.{n // 2000}.mlp.experts.{n % 2000 // 4}.w{n % 4}.weight" for n in range(100_000))
save_file(dict.fromkeys(names, np.zeros((4, 4), np.float16)), sys.argv[2])
"""


def isolate_settings(folder):
    """Keep the settings and the log in this folder, so that the user's own are neither read nor changed."""
    os.environ.update(XDG_CONFIG_HOME=folder, XDG_STATE_HOME=folder)


def start_seconds(script):
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        return time.perf_counter() - started


def report_starts():
    """Start the window and its peer in turn, so that a change in the machine's load affects both alike."""
    scripts = {"window up": START, "bare pyqtgraph window up": BARE_START, "window's memory chart up": CHART_START}
    rounds = [[start_seconds(script) for script in scripts.values()] for _ in range(STARTS + 1)][1:]  # One to warm up.
    for name, seconds in zip(scripts, zip(*rounds, strict=True), strict=True):
        print(f"{name}: median {statistics.median(seconds):.2f} s, slowest of {STARTS} {max(seconds):.2f} s")
    ratios = sorted(ours / bare for ours, bare, _ in rounds)
    print(f"window up / bare window up: median {statistics.median(ratios):.2f}, {ratios[0]:.2f} to {ratios[-1]:.2f}")


def longest_stall_seconds(act, finished):
    """Return the longest gap between the ticks of a 1 ms timer, from `act` until its result has been drawn."""
    loop, ticks = QEventLoop(), [time.perf_counter()]

    def tick():
        ticks.append(time.perf_counter())
        if len(ticks) == 2:
            act()
        elif not finished():
            end.start()

    timer, end = QTimer(interval=1, timerType=Qt.TimerType.PreciseTimer), QTimer(interval=300)
    timer.timeout.connect(tick)
    end.timeout.connect(loop.quit)
    timer.start()
    end.start()
    loop.exec()
    return max(later - earlier for earlier, later in itertools.pairwise(ticks))


def zooming_timer(monitor):
    """Return a timer that zooms from the whole run down to 30 steps and out again, at 30 frames a second."""
    timer, halvings = QTimer(interval=33), [abs(frame) / 2 for frame in range(-30, 30)]

    def zoom():
        reach = 15 * 2 ** halvings.pop()
        monitor.steps.zoom_to(LONG_RUN_STEPS / 2 - reach, LONG_RUN_STEPS / 2 + reach)
        if not halvings:
            timer.stop()

    timer.timeout.connect(zoom)
    return timer


def growing_timer(folder):
    """Return a timer that adds ten steps to an unfinished recording ten times a second, for ten seconds."""
    timer, firsts = QTimer(interval=100), list(range(FOLLOWED_STEPS + 1, FOLLOWED_STEPS + 1001, 10))

    def grow():
        first = firsts.pop(0)
        append(folder, map(step_record, range(first, first + 10)))
        if not firsts:
            timer.stop()

    timer.timeout.connect(grow)
    return timer


def write_inputs(folder):
    models = [folder / "smollm2", folder / "many.safetensors"]
    subprocess.run([sys.executable, "-c", PREPARE, *models], check=True, capture_output=True)
    write_run(folder / "recording", LONG_RUN_STEPS)
    write_run(folder / "short", 100)
    write_run(folder / "followed", FOLLOWED_STEPS, is_finished=False)


def stall_steps(window, folder):
    """Return each step by name: the function that starts it, and the one that says whether it has finished."""
    smollm2, many, recording = (str(folder / name) for name in ("smollm2", "many.safetensors", "recording"))
    followed, short = folder / "followed", str(folder / "short")
    model, kernels = window.tabs.panels["Model"], window.tabs.panels["Kernels"]
    browser, monitor, fit = model.browser, window.tabs.panels["Monitor"], window.tabs.panels["Fit"]
    zoom_timer, grow_timer = zooming_timer(monitor), growing_timer(followed)

    def sweep():
        window.tabs.setCurrentWidget(kernels)
        kernels.form.show_values({"dtype": "float32"})  # bfloat16 takes minutes without instructions for it.
        kernels.start()

    return {
        "first paint, and loading the chart library": (
            lambda: None,
            lambda: window.memory.history.samples and preloading.is_loaded() and not preloading.is_building(),
        ),
        **{
            f"show the {name} panel": (partial(window.tabs.setCurrentWidget, panel), lambda: True)
            for name, panel in reversed(window.tabs.panels.items())
        },
        "open and scan SmolLM2": (lambda: window.open([smollm2]), lambda: model.state.report),
        "load": (model.load_button.click, lambda: model.weights.resident.device),
        "sweep, 4,096 tokens": (sweep, lambda: not kernels.progress.job),
        "plan a fine-tune": (model.fit_button.click, lambda: fit.state.is_complete and not fit.progress.job),
        "open and scan 100,000 tensors": (
            lambda: window.open([many]),
            lambda: model.state.report and model.state.report.tensor_count == 100_000,
        ),
        "search them, 25,000 matches": (lambda: browser.search.setText("w1"), lambda: " of " in browser.total.text()),
        "reveal the last one": (lambda: browser.select_row(99_999), lambda: True),
        "open the first recording, of 100 steps": (lambda: window.open([short]), lambda: monitor.state.run),
        "open a recording of 1,000,000 steps": (
            lambda: window.open([recording]),
            lambda: monitor.state.run and len(monitor.state.series) == LONG_RUN_STEPS,
        ),
        "zoom into it and out, 60 frames": (zoom_timer.start, lambda: not zoom_timer.isActive()),
        "follow a recording of 20,000 steps as it gains 1,000": (
            lambda: (window.open([str(followed)]), grow_timer.start()),
            lambda: len(monitor.state.series) == FOLLOWED_STEPS + 1000,
        ),
    }


def main(folder):
    write_inputs(folder)
    report_starts()
    window = show_window(QApplication([]))
    for name, step in stall_steps(window, folder).items():
        print(f"longest stall, {name}: {1000 * longest_stall_seconds(*step):.0f} ms", flush=True)
    window.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        isolate_settings(scratch)
        main(Path(scratch))
