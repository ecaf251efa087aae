from bisect import bisect_right
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.files import shared_sample
from support.jobs import returned
from weighbridge.engine.explaining.snapshots.layouts import read_devices
from weighbridge.engine.explaining.snapshots.rewinding import rewind
from weighbridge.engine.explaining.snapshots.unpickling import load_plain_data
from weighbridge.engine.memory.allocator import CachingAllocator, DeviceFull

MIB = 1 << 20


@pytest.mark.parametrize(
    ("name", "allocated_bytes", "reserved_bytes"),
    [
        ("gpt2p7b_train_fp32", 55_246_184_960, 67_071_115_264),
        ("gpt_compiled_train", 3_861_684_736, 4_238_344_192),
        ("zo_opt125m_finetune", 1_790_894_592, 1_897_922_560),
        ("attention_tiny", 3_249_144_832, 3_781_165_056),
    ],
)
@pytest.mark.parametrize("knows_addresses", [True, False])
def test_a_trace_from_a_real_gpu_replays_to_its_peaks(name, allocated_bytes, reserved_bytes, knows_addresses):
    snapshot = returned(load_plain_data(shared_sample(f"cuda-snapshots/{name}.pickle"), lambda _: None))
    (device,) = returned(read_devices(snapshot)).values()
    events, state = device.events, returned(rewind(device)).state
    addresses = iter([event.address for event in events if event.action == "segment_alloc"])
    allocator, live = CachingAllocator(segment_addresses=addresses if knows_addresses else None), {}
    blocks = sorted((address, block.requested_bytes) for address, block in state.blocks.items())
    for start, size_bytes in state.segments.items():
        own = blocks[bisect_right(blocks, (start,)) : bisect_right(blocks, (start + size_bytes,))]
        live |= {each.address: each for each in allocator.restore_segment(start, size_bytes, 0, own)}
    for event in events:
        if event.action == "alloc":
            live[event.address] = block = allocator.allocate(event.size_bytes)
            assert block.address == event.address or not knows_addresses
        elif event.action == "free_completed":
            allocator.free(live.pop(event.address))
    assert allocator.peak_reserved_bytes == reserved_bytes
    assert allocator.peak_allocated_bytes == allocated_bytes or not knows_addresses


def test_a_full_device_takes_back_free_segments_but_not_those_partly_in_use():
    allocator = CachingAllocator(100 * MIB)
    allocator.free(allocator.allocate(60 * MIB))
    allocator.free(allocator.allocate(80 * MIB))
    assert allocator.reserved_bytes == 80 * MIB
    allocator.allocate(2 * MIB)  # It is cut from the 80 MiB segment, which can then never go back.
    with pytest.raises(DeviceFull):
        allocator.allocate(90 * MIB)


@pytest.mark.parametrize(("expandable", "reserved_mib"), [(False, 100 + 110 + 120 + 130), (True, 140)])
def test_growing_requests_share_an_expandable_segment_in_pages_of_20_mib(expandable, reserved_mib):
    allocator = CachingAllocator(expandable=expandable)
    for size_mib in (100, 110, 120, 130):
        allocator.free(allocator.allocate(size_mib * MIB))
    assert allocator.peak_reserved_bytes == reserved_mib * MIB


def test_a_full_device_unmaps_the_free_pages_in_an_expandable_segment():
    allocator = CachingAllocator(120 * MIB, expandable=True)
    hole, _ = allocator.allocate(80 * MIB), allocator.allocate(20 * MIB)
    allocator.free(hole)
    allocator.allocate(100 * MIB)
    assert allocator.reserved_bytes == 120 * MIB


@given(st.booleans(), st.lists(st.integers(1, 50 * MIB) | st.integers(1, MIB) | st.integers(-9, -1), max_size=60))
def test_blocks_never_overlap_and_everything_goes_back(expandable, steps):
    allocator, live = CachingAllocator(200 * MIB, expandable=expandable), []
    for step in steps:
        try:
            if step > 0:
                live.append(allocator.allocate(step))
                assert live[-1].size_bytes >= step
            elif live:
                allocator.free(live.pop(step % len(live)))
        except DeviceFull:
            pass
        ranges = sorted((block.address, block.address + block.size_bytes) for block in live)
        assert all(end <= start for (_, end), (start, _) in pairwise(ranges))
        assert allocator.allocated_bytes <= allocator.reserved_bytes <= 200 * MIB
    for block in live:
        allocator.free(block)
    allocator.empty_cache()
    assert (allocator.allocated_bytes, allocator.reserved_bytes) == (0, 0)
