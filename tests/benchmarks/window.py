"""How soon the window is up, and the longest stall of its event loop. Run it with `make bench-window`."""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PySide6.QtCore import QEventLoop, Qt, QTimer
from PySide6.QtWidgets import QApplication

from support.written_runs import write_run
from weighbridge.app.window.launch import show_window

LONG_RUN_STEPS = 1_000_000
# The real entry point, patched to print a line when the window has been painted and the event loop is first idle.
START = """
import os, sys
from PySide6.QtCore import QTimer
from weighbridge.app.main import main
from weighbridge.app.window.main_window import MainWindow
MainWindow.paintEvent = lambda *_: QTimer.singleShot(0, lambda: (print(flush=True), os._exit(0)))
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


def start_seconds():
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, "-c", START], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        return time.perf_counter() - started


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


def main(folder):
    smollm2, many = str(folder / "smollm2"), str(folder / "many.safetensors")
    subprocess.run([sys.executable, "-c", PREPARE, smollm2, many], check=True, capture_output=True)
    starts = [start_seconds() for _ in range(9)]
    print(f"window up: median {statistics.median(starts):.2f} s, slowest of {len(starts)} {max(starts):.2f} s")

    window = show_window(QApplication([]))
    model, kernels = window.tabs.panels["Model"], window.tabs.panels["Kernels"]
    browser, monitor = model.browser, window.tabs.panels["Monitor"]
    recording, zoom_timer = str(write_run(folder / "recording", LONG_RUN_STEPS)), zooming_timer(monitor)
    steps = {
        "first paint": (lambda: None, lambda: window.memory.history.samples),
        "open and scan SmolLM2": (lambda: window.open([smollm2]), lambda: model.state.report),
        "load": (model.load_button.click, lambda: model.weights.resident.device),
        "show the Kernels panel": (lambda: window.tabs.setCurrentWidget(kernels), lambda: True),
        "sweep, 4,096 tokens": (kernels.run_button.click, lambda: not kernels.progress.job),
        "open and scan 100,000 tensors": (
            lambda: window.open([many]),
            lambda: model.state.report and model.state.report.tensor_count == 100_000,
        ),
        "search them, 25,000 matches": (lambda: browser.search.setText("w1"), lambda: " of " in browser.total.text()),
        "reveal the last one": (lambda: browser.select_row(99_999), lambda: True),
        "open a recording of 1,000,000 steps": (lambda: window.open([recording]), lambda: monitor.state.run),
        "zoom into it and out, 60 frames": (zoom_timer.start, lambda: not zoom_timer.isActive()),
    }
    for name, step in steps.items():
        print(f"longest stall, {name}: {1000 * longest_stall_seconds(*step):.0f} ms", flush=True)
    window.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        isolate_settings(scratch)
        main(Path(scratch))
