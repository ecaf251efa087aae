"""Measures the window's memory over many rounds of opening and closing, and checkpoints of ten times the usual size.

It takes a quarter of an hour. To run only some of it, name the parts as arguments: growth, rounds, large and chart.
"""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
from commands import WEIGHBRIDGE, interleaved, peak_bytes, processor
from PySide6.QtCore import QEventLoop, QTimer
from PySide6.QtWidgets import QApplication
from safetensors.numpy import save_file
from window import isolate_settings, longest_stall_seconds

from weighbridge.app.window.launch import show_window

SHAPES_7B = {"self_attn.q_proj": (4096, 4096), "self_attn.v_proj": (4096, 4096), "mlp.up_proj": (4096, 11008)}


def write_model(folder, shards, tensors):
    folder.mkdir()
    names = [f"model.layers.{n // 2000}.mlp.experts.{n % 2000 // 4}.w{n % 4}.weight" for n in range(tensors)]
    files = {name: f"model-{n * shards // tensors + 1:05}-of-{shards:05}.safetensors" for n, name in enumerate(names)}
    for start in range(0, tensors, tensors // shards):
        own = names[start : start + tensors // shards]
        save_file(dict.fromkeys(own, np.ones((32, 32), np.float16)), folder / files[own[0]])
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    return folder


def write_adapter(folder, rank):
    folder.mkdir()
    random, tensors = np.random.default_rng(0), {}
    for layer in range(32):
        for module, (inputs, outputs) in SHAPES_7B.items():
            for factor, shape in (("A", (rank, inputs)), ("B", (outputs, rank))):
                values = 0.01 * random.standard_normal(shape, np.float32)
                tensors[f"base_model.model.model.layers.{layer}.{module}.lora_{factor}.weight"] = values
    save_file(tensors, folder / "adapter_model.safetensors")
    targets = [module.partition(".")[2] for module in SHAPES_7B]
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": targets}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return folder


def growth(name, usual, large):
    """Print how the time and the memory of three commands grow from the usual checkpoint to the large one."""
    for words in (["inspect"], ["check", "--no-config"], ["stats"]):
        commands = [[*WEIGHBRIDGE, *words, path, "--json"] for path in (usual, large)]
        seconds = interleaved(
            [lambda each=each: subprocess.run(each, check=True, capture_output=True) for each in commands], 3
        )
        small, big = (peak_bytes(each) / 1e6 for each in commands)
        print(
            f"{words[0]}, {name}: {seconds[0]:.2f} → {seconds[1]:.2f} s, {seconds[1] / seconds[0]:.1f}×;"
            f" {small:.0f} → {big:.0f} MB, {big / small:.1f}×",
            flush=True,
        )


def wait(condition):
    loop, timer = QEventLoop(), QTimer(interval=5)
    timer.timeout.connect(lambda: condition() and loop.quit())
    timer.start()
    loop.exec()


def resident_megabytes():
    return f"{psutil.Process().memory_info().rss / 1e6:.1f}"


def rounds(window, sample):
    sizes, model, adapter = [], window.tabs.panels["Model"], window.tabs.panels["Adapter"]
    for number in range(1, 201):
        window.open([str(sample / "model"), str(sample / "adapter-broken")])
        wait(lambda: model.state.report and adapter.tensor_view.result)
        for panel in (model, adapter):
            panel.close_checkpoint()
        sizes += [resident_megabytes()] * (number in (10, 50, 100, 150, 200))
    print(f"MB after rounds 10, 50, 100, 150 and 200: {', '.join(sizes)}", flush=True)


def long_chart(window):
    """Feed the memory chart half an hour of samples as fast as it draws them, and print the resident memory."""
    last, sizes = window.memory.history.samples[-1], []
    window.engine.stop()
    for number in range(1, 18_001):
        window.engine.memory_sampled.emit(replace(last, at_seconds=last.at_seconds + number / 10))
        QApplication.processEvents()
        sizes += [resident_megabytes()] * (number in (1200, 6000, 12_000, 18_000))
    print(f"MB after 2, 10, 20 and 30 minutes of the memory chart: {', '.join(sizes)}")


def large_in_the_window(window, model, adapter):
    for panel, path in ((window.tabs.panels["Model"], model), (window.tabs.panels["Adapter"], adapter)):
        start = time.perf_counter()
        stall = longest_stall_seconds(
            lambda path=path: window.open([str(path)]), lambda panel=panel: panel.state.report
        )
        print(f"{path.name} in the window: {time.perf_counter() - start:.1f} s, longest stall {1000 * stall:.0f} ms")


def main(scratch, parts):
    models = write_model(scratch / "usual", 50, 20_000), write_model(scratch / "large", 500, 200_000)
    adapters = write_adapter(scratch / "rank-25", 25), write_adapter(scratch / "rank-256", 256)
    if "growth" in parts:
        growth("50 → 500 shards, 20,000 → 200,000 tensors", *models)
        growth("rank 25 → 256", *adapters)
    subprocess.run([*WEIGHBRIDGE, "sample", scratch / "sample"], check=True, capture_output=True)
    window = show_window(QApplication([]))
    wait(lambda: window.memory.history.samples)
    if "rounds" in parts:
        rounds(window, scratch / "sample")
    if "large" in parts:
        large_in_the_window(window, models[1], adapters[1])
    if "chart" in parts:
        long_chart(window)
    window.close()


if __name__ == "__main__":
    print(processor())
    with tempfile.TemporaryDirectory() as folder:
        isolate_settings(folder)
        main(Path(folder), sys.argv[1:] or ["growth", "rounds", "large", "chart"])
