"""Stand-ins for NVML and for torch's GPU counters, written from their documentation."""

from types import SimpleNamespace

import pynvml

GIB = 1 << 30
DRIVER_RESERVE = 448 << 20
UUIDS = ["11111111-aaaa-bbbb-cccc-000000000000", "22222222-aaaa-bbbb-cccc-000000000000"]
GPUS = [
    SimpleNamespace(uuid=UUIDS[0], name="NVIDIA T4", used=1 * GIB, total=16 * GIB, processes={}),
    SimpleNamespace(
        uuid=UUIDS[1], name="NVIDIA H100", used=50 * GIB, total=80 * GIB, processes={-7: None, 1: 40 * GIB}
    ),
]


def fail(code):
    """Return a function that raises the NVML error with this code."""

    def call(*_, **__):
        raise pynvml.NVMLError(code)

    return call


def memory_info(gpu, version=None):
    """Imitate nvmlDeviceGetMemoryInfo, whose first version counts the driver's reserve as used.

    A fake GPU's `total` and `used` are the figures that CUDA sees, without that reserve.
    """
    total, free = gpu.total + DRIVER_RESERVE, gpu.total - gpu.used
    if version:
        return pynvml.c_nvmlMemory_v2_t(version, total, DRIVER_RESERVE, free, gpu.used)
    return pynvml.c_nvmlMemory_t(total, free, gpu.used + DRIVER_RESERVE)


def install_nvml(monkeypatch, **overrides):
    """Replace pynvml's functions with fakes that list every GPU in PCI order, ignoring CUDA_VISIBLE_DEVICES."""
    calls = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetCount": lambda: len(GPUS),
        "nvmlDeviceGetHandleByIndex": GPUS.__getitem__,
        "nvmlDeviceGetUUID": lambda gpu: f"GPU-{gpu.uuid}",
        "nvmlDeviceGetName": lambda gpu: gpu.name,
        "nvmlDeviceGetMemoryInfo": memory_info,
        "nvmlDeviceGetGraphicsRunningProcesses": lambda _: [],
        "nvmlDeviceGetComputeRunningProcesses": lambda gpu: [
            SimpleNamespace(pid=pid, usedGpuMemory=used) for pid, used in gpu.processes.items()
        ],
    }
    for name, call in (calls | overrides).items():
        monkeypatch.setattr(pynvml, name, call)


def install_cuda(monkeypatch, visible_devices=None):
    """Replace torch.cuda's counters with fakes that list the fastest GPU first, as CUDA does.

    `visible_devices` is CUDA_VISIBLE_DEVICES: indices into that order, or the starts of UUIDs.
    """
    import torch

    visible = fastest_first = GPUS[::-1]
    if visible_devices is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
        visible = [
            fastest_first[int(word)] if word.isdigit() else next(g for g in GPUS if f"GPU-{g.uuid}".startswith(word))
            for word in filter(None, visible_devices.split(","))
        ]
    calls = {
        "is_initialized": lambda: bool(visible),
        "device_count": lambda: len(visible),
        "get_device_properties": lambda n: SimpleNamespace(
            uuid=visible[n].uuid, name=visible[n].name, total_memory=visible[n].total
        ),
        "memory_allocated": lambda n: visible[n].used // 4,
        "memory_reserved": lambda n: visible[n].used // 2,
    }
    for name, call in calls.items():
        monkeypatch.setattr(torch.cuda, name, call)
