"""Takes the documentation's pictures from the real window. Run it with `make screenshot`."""

import json
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import QEventLoop, QTimer
from PySide6.QtWidgets import QApplication

from weighbridge.app.window.launch import show_window
from weighbridge.app.window.panels.adapter.panel import AdapterPanel
from weighbridge.app.window.panels.fit.panel import FitPanel
from weighbridge.app.window.panels.model.panel import ModelPanel
from weighbridge.app.window.panels.monitor.panel import MonitorPanel
from weighbridge.app.window.panels.sweep.panel import KernelsPanel


def wait(condition: Callable[[], object]) -> None:
    loop, timer = QEventLoop(), QTimer(interval=500)
    timer.timeout.connect(lambda: condition() and loop.quit())
    timer.start()
    loop.exec()


def _write_config(folder: Path) -> Path:
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 128256}
    folder.mkdir()
    config = {"model_type": "llama", "dtype": "bfloat16", "max_position_embeddings": 131072, **sizes}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def main(folder: Path) -> None:
    window = show_window(QApplication([]))
    model, adapter = window.tabs.panel_of(ModelPanel), window.tabs.panel_of(AdapterPanel)
    fit, kernels = window.tabs.panel_of(FitPanel), window.tabs.panel_of(KernelsPanel)
    monitor = window.tabs.panel_of(MonitorPanel)
    model.sample_button.click()
    wait(lambda: model.state.report and adapter.state.report and monitor.state.plan and not monitor.progress.job)
    monitor.watch.stop()
    monitor.header.source.setText(monitor.header.source.text().rpartition("weighbridge/")[2])
    model.load_button.click()
    wait(lambda: model.weights.resident.device)
    kernels.form["dtype"].setCurrentText("float32")  # bfloat16 is slow on many CPUs.
    kernels.form["tokens"].setText("2k")
    kernels.run_button.click()
    wait(lambda: not kernels.progress.job)
    model.side_tabs.setCurrentWidget(model.layers)
    model.layers.run_button.click()
    model.select_tensor("model.layers.0.mlp.up_proj.weight")
    wait(lambda: model.layers.result and model.tensor_view.result)
    adapter.suggested_base_button.click()
    wait(lambda: adapter.state.report)
    adapter.base.setText("sample/model")
    kernels.budget.setText("24 MiB")
    for panel in (model, adapter):  # Keep this machine's temporary folder out of the pictures.
        panel.path.setText(f"sample/{panel.title.text()}")
    adapter.facts.show_facts(list((adapter.facts.values | {"Base model": "sample/model"}).items()))
    window.tabs.setCurrentWidget(fit)
    fit.form["tokens"].setText("16k")
    fit.form.method.setCurrentIndex(1)
    fit.form.model.pick(str(_write_config(Path(os.environ["XDG_CACHE_HOME"], "Llama-3.1-8B"))))
    wait(lambda: fit.state.is_complete and not fit.progress.job)
    fit.form.model.setText("Llama-3.1-8B")
    for panel in (fit, model, adapter, kernels, monitor):
        window.tabs.setCurrentWidget(panel)
        wait(lambda: True)
        window.grab().save(str(folder / f"{panel.name.lower()}.png"))
    window.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(XDG_CACHE_HOME=scratch, XDG_CONFIG_HOME=scratch, XDG_STATE_HOME=scratch)
        os.environ["HF_HUB_OFFLINE"] = "1"  # The shortened paths in the pictures would be taken for Hub ids.
        main(Path(sys.argv[1]))
