"""Reads the figures in each of PyTorch's wordings of an out-of-memory error.

The text is matched without its white space, and `re.VERBOSE` drops that of the patterns, so wrapping does not matter.
"""

import re
from dataclasses import dataclass, replace

from .lines import split_prefix, without_spaces

_SIZE = r"(\d{1,24} (?:\.\d+)?) (bytes | [KMGT]i?B)"
_EXABYTE = 1 << 60
_MAX_MESSAGE_CHARACTERS = 8000
_OPENING = re.compile(
    r"""(?: (?P<backend> CUDA | HIP | XPU | MPS ) (?: backend | error: | Error: | \]: | runtime error \(2\): )?
            out of memory
          | (?P<cpu> DefaultCPUAllocator: (?: can\\?'t allocate | not enough ) memory )
          | (?P<metal> Invalid buffer size: ) (?= \d )
          | (?: Error: Allocation on device | Allocation on device \d* (?= would exceed ) )
          | (?: CUBLAS | CUDNN | CUSOLVER | CUSPARSE | (?P<rocm> HIPBLAS ) ) _STATUS_ALLOC_FAILED
          | Cuda failure \d* ' out of memory
        ) (?! \.? ["'] (?: not )? in )  # Code that looks for the message is not the message.
    """,
    re.VERBOSE,
)
OPENING_WORDS = ("out of", "f memory", "CPUAlloc", "tor: ", "Allocation on", "ALLOC_FAILED", "Invalid buffer")
"""A quick test for text that may open a message, even if it is wrapped: it has one of these."""

_FIGURES = {
    "requested_bytes": ("[Tt]ried to allocate {}", "Requested: {}", "Invalid buffer size: {}"),
    "total_bytes": ("total capaci?ty of {}", "{} total capacity", "Device limit: {}"),
    "free_bytes": ("of which {} is free", "; {} free", r"Free \(according to CUDA\): {}"),
    "allocated_bytes": ("{} is allocated by PyTorch", "{} already allocated", "(?:MPS|Currently) allocated: {}"),
    "reserved_bytes": ("{} reserved in total",),
    "allowed_bytes": ("{} allowed;", "max allowed: {}", r"memory fraction\): {}"),
    "process_bytes": ("this process has {}",),
    "private_pool_bytes": ("{} allocated in private pools",),
    "metal_bytes": ("other allocations: {}",),
}
_UNALLOCATED = ("{} is reserved by PyTorch but unallocated", r"; {} cached\)")
_DEVICE = re.compile(r"(?: GPU | on device ) (\d{1,3}) | GPU ([\x01-\x08]) | GPU \\(?:x0|u000) (\d)", re.VERBOSE)


@dataclass(frozen=True, slots=True)
class OutOfMemoryMessage:
    """The figures of one error. Each is None unless the wording has it.

    `backend` is CUDA, HIP, XPU, MPS or CPU. `reserved_bytes` includes `allocated_bytes`, and `process_bytes` is all
    that this process has on the device. `processes` has the id and the memory of each process that is listed by id,
    which in a container includes this one. `metal_bytes` is what MPS calls other allocations.
    """

    backend: str
    device: int | None = None
    requested_bytes: int | None = None
    total_bytes: int | None = None
    free_bytes: int | None = None
    allocated_bytes: int | None = None
    reserved_bytes: int | None = None
    allowed_bytes: int | None = None
    process_bytes: int | None = None
    private_pool_bytes: int | None = None
    metal_bytes: int | None = None
    processes: tuple[tuple[int, int], ...] = ()

    @property
    def unallocated_bytes(self) -> int:
        """The memory that PyTorch has reserved but no tensor uses, or 0 if that is unknown."""
        if self.reserved_bytes is None or self.allocated_bytes is None:
            return 0
        return max(self.reserved_bytes - self.allocated_bytes, 0)

    @property
    def is_over_an_exabyte(self) -> bool:
        return (self.requested_bytes or 0) >= _EXABYTE

    @property
    def detail(self) -> int:
        """How many of the main figures the message has, for choosing the most telling of several."""
        return sum(size is not None for size in (self.requested_bytes, self.allocated_bytes))


def opens_message(previous_line: str, line: str) -> bool:
    """Return whether the opening words of a message end in `line`. Neither line has a prefix."""
    before = without_spaces(previous_line)[-40:]
    return any(opening.end() > len(before) for opening in _OPENING.finditer(before + without_spaces(line)))


def parse_message(text: str) -> OutOfMemoryMessage | None:
    """Return the out-of-memory message in `text`, or None. Of several, it is the first with the most figures."""
    text = without_spaces("".join(split_prefix(line)[1] for line in re.split("[\r\n]", text)))
    openings = list(_OPENING.finditer(text))
    ends = [opening.start() for opening in openings[1:]] + [len(text)]
    messages = (
        _read(opening, text[opening.start() : min(end, opening.start() + _MAX_MESSAGE_CHARACTERS)])
        for opening, end in zip(openings, ends, strict=False)
    )
    return max(messages, key=lambda message: message.detail, default=None)


def _read(opening: re.Match[str], text: str) -> OutOfMemoryMessage:
    others = {"cpu": "CPU", "metal": "MPS", "rocm": "HIP"}
    backend = opening["backend"] or others.get(opening.lastgroup or "", "CUDA")
    if "morethan1EB" in text:
        return OutOfMemoryMessage(backend, requested_bytes=_EXABYTE)
    figures = {name: _find_size(text, wordings) for name, wordings in _FIGURES.items()}
    if figures["requested_bytes"] is None:
        return OutOfMemoryMessage(backend)
    allocated_bytes, unallocated_bytes = figures["allocated_bytes"], _find_size(text, _UNALLOCATED)
    if allocated_bytes is not None and unallocated_bytes is not None:
        figures["reserved_bytes"] = allocated_bytes + unallocated_bytes
    # The driver reports 2**64 bytes for a figure that it does not have, and so does a limit that is not set.
    known = {name: size for name, size in figures.items() if name == "requested_bytes" or (size or 0) < _EXABYTE}
    listed = re.findall(rf"Process (\d{{1,10}}) has {_SIZE}", text, re.VERBOSE)
    processes = ((int(pid), _to_bytes(number, unit)) for pid, number, unit in listed)
    message = OutOfMemoryMessage(backend, processes=tuple(each for each in processes if each[1] < _EXABYTE), **known)
    return message if backend in ("CPU", "MPS") else replace(message, device=_find_device(text))


def _find_size(text: str, wordings: tuple[str, ...]) -> int | None:
    matches = (re.search(wording.format(_SIZE), text, re.VERBOSE) for wording in wordings)
    return next((_to_bytes(match[1], match[2]) for match in matches if match), None)


def _to_bytes(number: str, unit: str) -> int:
    """Convert a size to bytes. PyTorch's units are binary, even where it writes GB."""
    return round(float(number) * (1 << 10 * "bKMGT".index(unit[0])))


def _find_device(text: str) -> int | None:
    """Return the GPU's index. torch 2.3.0 prints it as a raw byte, so that a zero ends the message."""
    if match := _DEVICE.search(text):
        return ord(match[2]) if match[2] else int(match[1] or match[3])
    return 0 if re.search(r"B\. GPU", text, re.VERBOSE) else None
