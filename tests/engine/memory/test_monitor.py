import platform

import pynvml
import pytest
import torch

from support.fake_gpus import DRIVER_RESERVE, GIB, GPUS, fail, install_cuda, install_nvml, memory_info
from weighbridge.engine.memory import devices, system
from weighbridge.engine.memory.monitor import MemoryMonitor


def readings():
    return {device.label: device for device in MemoryMonitor().sample().devices}


@pytest.mark.parametrize("code", [pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED])
def test_without_a_driver_only_ram_is_reported(code, monkeypatch):
    install_nvml(monkeypatch, nvmlInit=fail(code))
    install_cuda(monkeypatch, "")
    before = readings()
    ballast = b"x" * (200 << 20)
    assert list(before) == ["RAM"]
    assert readings()["RAM"].used_bytes - before["RAM"].used_bytes == pytest.approx(len(ballast), rel=0.1)


def test_nvml_shows_every_gpu_and_process_when_torch_has_no_cuda(monkeypatch):
    install_nvml(monkeypatch)
    install_cuda(monkeypatch, "")
    found = readings()
    assert list(found) == ["GPU 0", "GPU 1", "RAM"]
    h100 = found["GPU 1"]
    assert (h100.used_bytes, h100.total_bytes, h100.device, h100.allocated_bytes) == (50 * GIB, 80 * GIB, None, None)
    assert [(process.pid, process.used_bytes) for process in h100.processes] == [(1, 40 * GIB), (-7, None)]
    assert h100.processes[1].name == "unknown"


@pytest.mark.parametrize(
    ("visible_devices", "expected"),
    [
        (None, ["cuda:1", "cuda:0"]),
        ("1", ["cuda:0", None]),
        ("1,0", ["cuda:0", "cuda:1"]),
        ("GPU-2222", [None, "cuda:0"]),
    ],
)
def test_the_allocators_counters_land_on_the_right_gpu(visible_devices, expected, monkeypatch):
    install_nvml(monkeypatch)
    install_cuda(monkeypatch, visible_devices)
    gpus = [readings()[label] for label in ("GPU 0", "GPU 1")]
    assert [gpu.device for gpu in gpus] == expected
    for gpu in gpus:
        counters = (gpu.used_bytes // 4, gpu.used_bytes // 2) if gpu.device else (None, None)
        assert (gpu.allocated_bytes, gpu.reserved_bytes) == counters


def test_without_nvml_the_allocators_counters_remain(monkeypatch):
    install_nvml(monkeypatch, nvmlInit=fail(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND))
    install_cuda(monkeypatch, "0")
    gpu = readings()["cuda:0"]
    assert (gpu.used_bytes, gpu.reserved_bytes, gpu.total_bytes) == (None, 25 * GIB, 80 * GIB)


def test_figures_that_the_driver_withholds_are_unknown(monkeypatch):
    refusal = fail(pynvml.NVML_ERROR_NOT_SUPPORTED)
    install_nvml(monkeypatch, nvmlDeviceGetMemoryInfo=refusal, nvmlDeviceGetComputeRunningProcesses=refusal)
    gpu = readings()["GPU 1"]
    assert (gpu.name, gpu.used_bytes, gpu.processes) == ("NVIDIA H100", None, ())


def test_an_old_driver_falls_back_on_the_first_version_of_the_memory_call(monkeypatch):
    def first_only(gpu, version=None):
        return fail(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)() if version else memory_info(gpu)

    install_nvml(monkeypatch, nvmlDeviceGetMemoryInfo=first_only)
    assert readings()["GPU 0"].used_bytes == GIB + DRIVER_RESERVE


@pytest.mark.parametrize(
    ("system_name", "release", "used_gib", "spilled_gib"),
    [
        ("Windows", "11", 15, 3),
        ("Linux", "5.15.167.4-microsoft-standard-WSL2", 16, 2),
        ("Windows", "11", 4, 0),
        ("Linux", "6.1.0-18-amd64", 15, 0),
    ],
)
def test_reserved_memory_beyond_a_full_gpu_has_spilled_on_windows(
    system_name, release, used_gib, spilled_gib, monkeypatch
):
    install_nvml(monkeypatch)
    install_cuda(monkeypatch, "1")
    monkeypatch.setattr(GPUS[0], "used", used_gib * GIB)
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 18 * GIB)
    monkeypatch.setattr(platform, "system", lambda: system_name)
    monkeypatch.setattr(platform, "release", lambda: release)
    assert readings()["GPU 0"].spilled_bytes == spilled_gib * GIB


def test_apple_silicon_shows_the_mps_counters(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    for name, value in {
        "current_allocated_memory": 3,
        "driver_allocated_memory": 5,
        "recommended_max_memory": 9,
    }.items():
        monkeypatch.setattr(torch.mps, name, lambda value=value: value)
    gpu = readings()["MPS"]
    assert (gpu.allocated_bytes, gpu.reserved_bytes, gpu.total_bytes) == (3, 5, 9)


def test_a_containers_limit_bounds_the_available_ram(tmp_path):
    for name, text in {"max": "1000\n", "current": "700\n", "stat": "anon 500\ninactive_file 150\n"}.items():
        (tmp_path / f"memory.{name}").write_text(text)
    assert system.available_bytes(tmp_path) == 450
    (tmp_path / "memory.max").write_text("max\n")
    assert system.available_bytes(tmp_path) > 1 << 20


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_real_gpu_shows_an_allocation():
    held = torch.empty(GIB, dtype=torch.uint8, device="cuda:0")
    (gpu,) = [device for device in readings().values() if device.device == "cuda:0"]
    assert gpu.label.startswith("GPU")
    assert held.nbytes <= gpu.allocated_bytes <= gpu.reserved_bytes <= gpu.used_bytes <= gpu.total_bytes


@pytest.mark.parametrize(("system_name", "spilled_gib"), [("Windows", 4), ("Linux", 0)])
def test_a_measured_peak_beyond_what_the_gpu_has_free_has_spilled_on_windows(system_name, spilled_gib, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (13 * GIB, 16 * GIB))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: GIB)
    monkeypatch.setattr(platform, "system", lambda: system_name)
    monkeypatch.setattr(platform, "release", lambda: "")
    assert devices.spilled_bytes(torch.device("cuda"), 18 * GIB) == spilled_gib * GIB
    assert devices.spilled_bytes(torch.device("cuda"), 14 * GIB) == 0
