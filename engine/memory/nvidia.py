"""Reads NVIDIA GPUs' memory from the driver through NVML, and combines that with torch's allocator counters."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from weighbridge.engine.api.events import DeviceMemory, ProcessMemory

from . import spill


class Nvml:
    """Reads every NVIDIA GPU in the machine, regardless of `CUDA_VISIBLE_DEVICES` and of whether torch has CUDA."""

    def __init__(self, process_name: Callable[[int], str]) -> None:
        self._process_name = process_name
        self._gpus: list[tuple[str, str, str, Any]] = []
        try:
            import pynvml
        except ImportError:
            return
        self._nvml = pynvml
        with suppress(pynvml.NVMLError):  # The library or the driver is missing, or their versions differ.
            pynvml.nvmlInit()
            for index in range(pynvml.nvmlDeviceGetCount()):
                with suppress(pynvml.NVMLError):  # The count includes GPUs that we have no permission to use.
                    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                    uuid, name = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
                    self._gpus.append((uuid.removeprefix("GPU-"), f"GPU {index}", name, handle))

    def read(self) -> dict[str, DeviceMemory]:
        """Return each GPU's reading, keyed by UUID. A figure that the driver does not report is None."""
        readings = {}
        for uuid, label, name, handle in self._gpus:
            used_bytes = total_bytes = None
            with suppress(self._nvml.NVMLError):
                used_bytes, total_bytes = self._used_and_usable_bytes(handle)
            readings[uuid] = DeviceMemory(label, name, None, used_bytes, total_bytes, processes=self._processes(handle))
        return readings

    def _used_and_usable_bytes(self, handle: Any) -> tuple[int, int]:
        """Return used and total memory, less the driver's own reserve. Drivers before 510 include it in both."""
        try:
            memory = self._nvml.nvmlDeviceGetMemoryInfo(handle, version=self._nvml.nvmlMemory_v2)
        except self._nvml.NVMLError:
            memory = self._nvml.nvmlDeviceGetMemoryInfo(handle)
            return memory.used, memory.total
        return memory.used, memory.total - memory.reserved

    def _processes(self, handle: Any) -> tuple[ProcessMemory, ...]:
        used: dict[int, int | None] = {}
        for query in (
            self._nvml.nvmlDeviceGetGraphicsRunningProcesses,
            self._nvml.nvmlDeviceGetComputeRunningProcesses,
        ):
            with suppress(self._nvml.NVMLError):
                used |= {process.pid: process.usedGpuMemory for process in query(handle)}
        largest_first = sorted(used, key=lambda pid: -(used[pid] or 0))
        return tuple(ProcessMemory(pid, self._process_name(pid), used[pid]) for pid in largest_first)


def gpu_names() -> tuple[str, ...]:
    """Return the name of every GPU that NVIDIA's driver lists."""
    return tuple(reading.name for reading in Nvml(process_name=str).read().values())


def with_allocator_counters(readings: dict[str, DeviceMemory], cuda: Any) -> list[DeviceMemory]:
    """Return NVML's readings with the allocator counters of `torch.cuda` added.

    NVML and CUDA number GPUs differently (CUDA puts the fastest first, and obeys `CUDA_VISIBLE_DEVICES`), so they are
    matched by UUID. Nothing here creates a CUDA context, which would itself take memory on every GPU.
    """
    joined = dict(readings)
    for index in range(cuda.device_count() if cuda.is_initialized() else 0):
        properties, device = cuda.get_device_properties(index), f"cuda:{index}"
        uuid = str(properties.uuid)
        without_nvml = DeviceMemory(device, properties.name, device, None, properties.total_memory)
        reading, reserved_bytes = readings.get(uuid, without_nvml), cuda.memory_reserved(index)
        joined[uuid] = replace(
            reading,
            device=device,
            allocated_bytes=cuda.memory_allocated(index),
            reserved_bytes=reserved_bytes,
            spilled_bytes=spill.spilled_bytes(reserved_bytes, reading.used_bytes, reading.total_bytes),
        )
    return list(joined.values())
