import textwrap

import pytest
import torch

from support.messages import prose
from weighbridge.engine.explaining.messages.parsing import parse_message

GIB = 1 << 30
OLD = (
    "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB (GPU 1; 24.00 GiB total capacity; 22.00 GiB already "
)


def figures(message):
    names = ("requested", "total", "free", "allocated", "reserved")
    sizes = (getattr(message, f"{name}_bytes") for name in names)
    return message.backend, message.device, *(None if size is None else size / GIB for size in sizes)


@pytest.mark.parametrize(
    "text",
    [
        OLD + "allocated; 1024.00 MiB free; 256.00 MiB cached)",
        OLD + "allocated; 1.00 GiB free; 22.25 GiB reserved in total by PyTorch)",
        OLD + "allocated; 1.00 GiB free; 23.00 GiB allowed; 22.25 GiB reserved in total by PyTorch) If reserved",
        prose(),
        prose().replace("capacity", "capacty"),
        prose().replace("GPU 1", "GPU \x01"),
        prose(own=False, listed=[17179869184]),
        prose().replace("PyTorch, and", "PyTorch, with 1.00 GiB allocated in private pools (e.g., CUDA Graphs), and"),
        f"\x1b[1;35m{prose()}\x1b[0m".replace("2.00", "\x1b[1;36m2.00\x1b[0m"),
        "".join(f"2026-01-02T03:04:05.678Z [rank3]: {line}\r\n" for line in textwrap.wrap(prose(), 37)),
    ],
)
def test_every_cuda_wording_gives_the_same_figures(text):
    assert figures(parse_message(text)) == ("CUDA", 1, 2, 24, 1, 22, 22.25)


def test_a_terminal_may_wrap_a_message_at_any_column():
    for width in range(20, 130):
        wrapped = "\n".join(prose()[start : start + width] for start in range(0, len(prose()), width))
        assert parse_message(wrapped) == parse_message(prose())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (prose(own=False).replace("CUDA", "HIP"), ("HIP", 1, 2, 24, 1, 22, 22.25)),
        (
            prose(own=False).replace("CUDA", "XPU").replace(" of which 1.00 GiB is free", ""),
            ("XPU", 1, 2, 24, None, 22, 22.25),
        ),
        ("CUDA out of memory. Tried to allocate 2.00 GiB. GPU ", ("CUDA", 0, 2, None, None, None, None)),
        (
            "MPS backend out of memory (MPS allocated: 8.00 GB, other allocations: 1.00 GB, max allowed: 9.07 GB). "
            "Tried to allocate 256.00 MB on private pool.",
            ("MPS", None, 0.25, None, None, 8, None),
        ),
        ("RuntimeError: Invalid buffer size: 20.00 GiB", ("MPS", None, 20, None, None, None, None)),
        (
            "Allocation on device 2 would exceed allowed memory. (out of memory)\nCurrently allocated     : 14.00 GiB\n"
            "Requested               : 2.00 GiB\nDevice limit            : 16.00 GiB\n"
            "Free (according to CUDA): 0 bytes\n"
            "PyTorch limit (set by user-supplied memory fraction)\n                        : 17179869184.00 GiB",
            ("CUDA", 2, 2, 16, 0, 14, None),
        ),
        ("CUDA out of memory. Tried to allocate more than 1EB memory.", ("CUDA", None, GIB, None, None, None, None)),
        (
            "DefaultCPUAllocator: not enough memory: you tried to allocate 1073741824 bytes.",
            ("CPU", None, 1, None, None, None, None),
        ),
        ("RuntimeError: CUDA error: out of memory", ("CUDA", *[None] * 6)),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", ("CUDA", *[None] * 6)),
        ("torch.OutOfMemoryError: Allocation on device ", ("CUDA", *[None] * 6)),
    ],
)
def test_the_other_allocators_wordings(text, expected):
    assert figures(parse_message(text)) == expected


def test_the_error_that_the_installed_torch_raises_on_the_cpu():
    with pytest.raises(RuntimeError) as raised:
        torch.empty(1 << 58, dtype=torch.uint8)
    assert figures(parse_message(str(raised.value)))[:3] == ("CPU", None, 1 << 28)


@pytest.mark.parametrize(
    "text", ["", "loss 2.3, memory 4 GiB", 'if "CUDA out of memory" in str(error):', "CUDA error: device-side assert"]
)
def test_other_text_is_no_message(text):
    assert parse_message(text) is None
