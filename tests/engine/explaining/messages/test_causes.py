import pytest

from support.messages import prose
from weighbridge.engine.explaining.messages.causes import cause_of
from weighbridge.engine.explaining.messages.parsing import parse_message

CASES = {
    "a full device": (prose(), "oom-unexplained", "needs more memory"),
    "a large cache in pieces": (prose(allocated=17, unallocated=5.5), "oom-fragmentation", "5.50 GiB"),
    "a small cache that exceeds a tiny request": (prose(0.02, 24, 0.01, 23.2, 0.3), "oom-unexplained", "too small a"),
    "a large cache that is still too small": (prose(9, 24, 1, 19, 3.5), "oom-unexplained", "needs more memory"),
    "a named process": (prose(allocated=10, listed=[12]), "oom-other-process", "process 700 has 12.0 GiB"),
    "a process in another container": (prose(allocated=10), "oom-other-process", "does not name"),
    "an old message with much unaccounted for": (prose(allocated=6, own=False), "oom-other-process", "most likely"),
    "itself, by id": (prose(own=False, listed=[22.9]), "oom-unexplained", "needs more memory"),
    "itself and another, by id": (prose(allocated=8, own=False, listed=[8.7, 14]), "oom-other-process", "s held 14"),
    "a desktop's small share": (prose(allocated=21.5, listed=[0.4]), "oom-unexplained", "needs more memory"),
    "the driver on a small card": (prose(0.03, 4, 0.02, 2.9, 0), "oom-unexplained", "needs more memory"),
    "a process that is not the reason": (prose(12, allocated=19, listed=[3]), "oom-unexplained", "needs more memory"),
    "a process with 2**64 bytes": (prose(own=False, listed=[17179869184]), "oom-unexplained", "needs more memory"),
    "another library": (prose(allocated=2, own=22.9), "oom-unexplained", "outside PyTorch's allocator"),
    "a memory fraction": (prose(free=12, allocated=11, allowed=12), "oom-unexplained", "memory fraction"),
    "ample free memory": (prose(free=15, allocated=5, unallocated=3), "oom-unexplained", "driver refused"),
    "a spill into RAM": (prose(free=0, allocated=30, unallocated=3), "oom-unexplained", "spilled"),
    "more than the device": (prose(64, free=20, allocated=1), "oom-unexplained", "larger than the whole device"),
    "an absurd request": (prose(90_000, allocated=3, listed=[19]), "oom-unexplained", "shape is most likely wrong"),
    "Metal's own memory": (
        "MPS backend out of memory (MPS allocated: 1.00 GiB, other allocations: 8.00 GiB, max allowed: 9.07 GiB). "
        "Tried to allocate 256.00 MiB on shared pool.",
        "oom-unexplained",
        "8.00 GiB in Metal's",
    ),
}


@pytest.mark.parametrize(("text", "code", "words"), CASES.values(), ids=CASES)
def test_the_figures_tell_the_causes_apart(text, code, words):
    finding = cause_of(parse_message(text), "run.log")
    assert (finding.severity, finding.code, finding.file) == ("error", code, "run.log")
    assert words in finding.message
    assert ("expandable_segments" in finding.remedy) == (code == "oom-fragmentation")
