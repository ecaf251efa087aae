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
    window.sample_button.click()
    wait(lambda: window.model.report and window.adapter.report)
    window.model.load_button.click()
    wait(lambda: window.model.resident.device)
    window.kernels.form.dtype.setCurrentText("float32")  # Quick on any processor.
    window.kernels.form.tokens.setText("2k")
    window.kernels.run_button.click()
    wait(lambda: not window.kernels.progress.job)
    window.model.side_tabs.setCurrentWidget(window.model.layers)
    window.model.layers.run_button.click()
    window.model.select_named("model.layers.0.mlp.up_proj.weight")
    wait(lambda: window.model.layers.result and window.model.tensor_view.result)
    window.adapter.offer_button.click()
    wait(lambda: window.adapter.report)
    window.adapter.base.setText("sample/model")
    window.kernels.budget.setText("24 MiB")
    for panel in (window.model, window.adapter):  # Where the sample lies on this machine is of no interest.
        panel.path.setText(f"sample/{panel.title.text()}")
    window.adapter.facts.show_facts(list((window.adapter.facts.values | {"Base model": "sample/model"}).items()))
    window.tabs.setCurrentWidget(window.fit)
    window.fit.form.tokens.setText("16k")
    window.fit.form.method.setCurrentIndex(1)
    window.fit.form.model.pick(str(_write_config(Path(os.environ["XDG_CACHE_HOME"], "Llama-3.1-8B"))))
    wait(lambda: window.fit.plan and not window.fit.progress.job)
    window.fit.form.model.setText("Llama-3.1-8B")
    for name in ("fit", "model", "adapter", "kernels"):
        window.tabs.setCurrentWidget(getattr(window, name))
        wait(lambda: True)
        window.grab().save(str(folder / f"{name}.png"))
    window.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(XDG_CACHE_HOME=scratch, XDG_CONFIG_HOME=scratch, XDG_STATE_HOME=scratch)
        main(Path(sys.argv[1]))
