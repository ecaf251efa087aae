"""Follows a real fine-tune through the window, as the walk-through does, and takes the manual's pictures on the way.

Usage: screenshot.py MODEL_FOLDER OUTPUT_FOLDER. `make screenshot` runs it on SmolLM2-135M-Instruct.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import QEventLoop, QSignalBlocker, QTimer
from PySide6.QtWidgets import QApplication, QLabel, QLineEdit

from weighbridge.app.window.launch import show_window
from weighbridge.app.window.panels.adapter.merge_dialog import MergeDialog
from weighbridge.app.window.panels.adapter.panel import AdapterPanel
from weighbridge.app.window.panels.diff.panel import DiffPanel
from weighbridge.app.window.panels.fit.panel import FitPanel
from weighbridge.app.window.panels.model.panel import ModelPanel
from weighbridge.app.window.panels.monitor.panel import MonitorPanel
from weighbridge.app.window.panels.sweep.panel import KernelsPanel
from weighbridge.app.window.widgets.rich_text import RichText

INSTALLER = Path(__file__).resolve().parents[1] / "installer"
MAX_WAIT_SECONDS = 180


def wait(condition: Callable[[], object]) -> None:
    loop, timer, deadline = QEventLoop(), QTimer(interval=500), time.monotonic() + MAX_WAIT_SECONDS
    timer.timeout.connect(lambda: (condition() or time.monotonic() > deadline) and loop.quit())
    timer.start()
    loop.exec()
    if not condition():
        raise TimeoutError


class Tour:
    """Each public method is one step of the walk-through, and starts where the one before it ended."""

    def __init__(self, base: Path, pictures: Path) -> None:
        self._base, self._pictures = base, pictures
        self.window = show_window(QApplication([]))
        self.window.resize(1280, 720)
        panel_of = self.window.tabs.panel_of
        self._model, self._adapter, self._diff = panel_of(ModelPanel), panel_of(AdapterPanel), panel_of(DiffPanel)
        self._fit, self._monitor, self._kernels = panel_of(FitPanel), panel_of(MonitorPanel), panel_of(KernelsPanel)

    def check_the_base(self) -> None:
        wait(lambda: self.window.status_bar.identity)
        self._take("first-page", after_seconds=3)
        self.window.open([str(self._base)])
        wait(lambda: self._model.state.report)
        self._model.content_tabs.setCurrentIndex(self._model.content_tabs.count() - 1)  # The chat template.
        wait(lambda: self._model.inside.state.result)
        self._take("model")

    def plan_and_train(self) -> None:
        self._model.fit_button.click()
        run = {"trainer": "transformers", "tokens": 64, "batch": 2, "lora_rank": 8, "checkpointing": False}
        self._fit.form.show_values(run | {"dtype": "float32"})
        wait(lambda: self._fit.state.is_complete and not self._fit.progress.job)
        self._fit.verdict_bar.monitor_button.click()
        assert self._monitor.record.awaited
        record = (sys.executable, "-m", "weighbridge.app", "record", "--out", self._monitor.record.awaited.folder, "--")
        with subprocess.Popen(
            [*record, sys.executable, INSTALLER / "fine_tune.py", self._base, "train.txt", "run"]
        ) as p:
            wait(lambda: p.poll() is not None)
        wait(lambda: self._monitor.verdict_bar.checkpoint_button.isVisible() and not self._monitor.state.is_followed)
        self._take("monitor", after_seconds=15)  # The plan and the last checkpoint's check come a little later.

    def score_and_merge(self) -> None:
        self._monitor.verdict_bar.checkpoint_button.click()
        wait(lambda: self._adapter.state.report)
        self._adapter.suggested_base_button.click()
        wait(lambda: self._adapter.state.report and not self._adapter.state.is_busy)
        self._take("adapter")
        self._adapter.use_text(str(Path("held-out.txt").resolve()))
        self._adapter.score.compare_button.click()
        wait(lambda: self._adapter.score.comparison.best and not self._adapter.score.progress.job)
        self._take("score")
        self._adapter.merge_button.click()
        dialog = self._adapter.dialog
        assert isinstance(dialog, MergeDialog)
        dialog.run_button.click()
        wait(lambda: dialog.written)
        dialog.open_button.click()
        wait(lambda: self._model.state.report and self._model.diff_button.isVisible())
        self._model.diff_button.click()
        wait(lambda: self._diff.state.result)
        self._take("diff")

    def plan_a_larger_model(self) -> None:
        sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 128256}
        config = {"model_type": "llama", "dtype": "bfloat16", "max_position_embeddings": 131072, **sizes}
        (folder := Path.home() / "Llama-3.1-8B").mkdir()
        (folder / "config.json").write_text(json.dumps(config))
        run: dict[str, object] = {"tokens": 16384, "batch": 1, "lora_rank": 16, "four_bit": True, "checkpointing": True}
        run |= {"path": str(folder), "trainer": "transformers", "card": "RTX 4090"}
        self._fit.context.fit_requested.emit(run)
        wait(lambda: self._fit.state.is_current and self._fit.state.is_complete and not self._fit.progress.job)
        self._take("fit")

    def sweep(self) -> None:
        self.window.tabs.setCurrentWidget(self._kernels)
        self._kernels.form.show_values({"dtype": "float32", "tokens": 4096})  # bfloat16 is slow on many CPUs.
        self._kernels.start()
        wait(lambda: not self._kernels.progress.job)
        self._kernels.budget.setText("40 MiB")
        self._take("kernels")

    def explain_the_sample(self) -> None:
        self._model.sample_button.click()
        wait(lambda: self._monitor.state.ran_out_of_memory and self._monitor.state.plan)
        wait(lambda: not self._monitor.progress.job)
        self._monitor.watch.stop()
        self.window.tabs.setCurrentWidget(self._monitor)
        self._take("died")

    def _take(self, name: str, after_seconds: float = 1) -> None:
        """Save a picture of the window, in which the temporary home folder is written as ~."""
        moment = time.monotonic() + after_seconds
        wait(lambda: time.monotonic() > moment)
        for view in self.window.findChildren(RichText):
            if str(Path.home()) in view.toPlainText():
                view.setHtml(view.toHtml().replace(str(Path.home()), "~"))
        widgets: list[QLabel | QLineEdit] = [*self.window.findChildren(QLabel), *self.window.findChildren(QLineEdit)]
        texts = {each: each.text() for each in widgets if str(Path.home()) in each.text()}
        _set_texts({each: text.replace(str(Path.home()), "~") for each, text in texts.items()})
        self.window.grab().save(str(self._pictures / f"{name}.png"))
        _set_texts(texts)


def _set_texts(texts: dict[QLabel | QLineEdit, str]) -> None:
    for widget, text in texts.items():
        with QSignalBlocker(widget):
            widget.setText(text)


def main(model: Path, pictures: Path) -> None:
    subprocess.run([sys.executable, INSTALLER / "tickets.py"], check=True)
    tour = Tour(Path(shutil.copytree(model, Path.home() / "SmolLM2-135M-Instruct")), pictures)
    try:
        tour.check_the_base()
        tour.plan_and_train()
        tour.score_and_merge()
        tour.plan_a_larger_model()
        tour.sweep()
        tour.explain_the_sample()
    finally:
        tour.window.close()


if __name__ == "__main__":
    model_folder, output_folder = (Path(each).resolve() for each in sys.argv[1:])
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(HOME=home, HF_HUB_OFFLINE="1")
        for variable in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "HF_HOME"):
            os.environ.pop(variable, None)
        os.chdir(home)
        main(model_folder, output_folder)
