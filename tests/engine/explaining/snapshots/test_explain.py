from itertools import pairwise

import pytest

from support.files import shared_sample
from support.jobs import returned
from support.snapshots import MIB, TORCH, Gpu, frame, snapshot_of, stack, write_pickle
from weighbridge.engine.api.findings import has_error
from weighbridge.engine.explaining.snapshots.explain import explain_snapshot


@pytest.fixture
def explain(tmp_path):
    return lambda snapshot: returned(explain_snapshot(write_pickle(tmp_path / "snapshot.pickle", snapshot)))


def peaks(device):
    return device.peak_allocated_bytes, device.peak_reserved_bytes


def messages(explanation):
    return " ".join(finding.message for finding in explanation.findings)


@pytest.mark.parametrize(
    ("name", "allocated_bytes", "reserved_bytes"),
    [
        ("gpt2p7b_train_fp32", 55_246_184_960, 67_071_115_264),
        ("gpt_compiled_train", 3_861_684_736, 4_238_344_192),
        ("zo_opt125m_finetune", 1_790_894_592, 1_897_922_560),
        ("attention_tiny", 3_249_144_832, 3_781_165_056),
        ("legacy_oom_flexgen", 11_840_159_744, 11_844_714_496),
        ("ring1_sketchkv", 16_397_578_240, 17_133_731_840),
        ("verl_pending_free", 24_916_034_560, 26_189_234_176),
    ],
)
def test_a_snapshot_from_a_real_gpu_gives_its_exact_peaks_and_no_alarm(name, allocated_bytes, reserved_bytes):
    explanation = returned(explain_snapshot(shared_sample(f"cuda-snapshots/{name}.pickle")))
    (device,) = explanation.devices
    assert peaks(device) == (allocated_bytes, reserved_bytes)
    assert {finding.severity for finding in explanation.findings} <= {"note"}
    assert "rounded requests" not in messages(explanation)


@pytest.mark.parametrize("expandable", [False, True])
def test_each_device_has_its_own_peaks_whatever_its_streams(explain, expandable):
    gpus = [Gpu(index, expandable=expandable).churn(400, seed=index, streams=3) for index in (1, 3)]
    explanation = explain(snapshot_of(*gpus))
    assert {device.index: peaks(device) for device in explanation.devices} == {
        g.index: peaks(g.allocator) for g in gpus
    }
    assert not explanation.findings


@pytest.mark.parametrize("skipped", ["free_requested", "free_completed"])
def test_either_kind_of_free_event_is_enough(explain, skipped):
    gpu = Gpu().churn(400)
    gpu.events = [event for event in gpu.events if event["action"] != skipped]
    assert peaks(explain(snapshot_of(gpu)).devices[0]) == peaks(gpu.allocator)


@pytest.mark.parametrize("skipped", [("alloc",), ("free_requested", "free_completed")])
def test_a_trace_without_allocations_or_frees_gives_the_final_state_and_says_so(explain, skipped):
    gpu = Gpu().churn(400)
    gpu.events = [event for event in gpu.events if event["action"] not in skipped]
    explanation = explain(snapshot_of(gpu))
    assert peaks(explanation.devices[0]) == (gpu.allocator.allocated_bytes, gpu.allocator.reserved_bytes)
    assert "final state" in messages(explanation)


def test_a_trace_that_lost_its_start_still_counts_the_memory_from_before(explain):
    gpu = Gpu().churn(400)
    del gpu.events[:-100]
    gpu.free(gpu.allocate(4096 * MIB))
    explanation = explain(snapshot_of(gpu))
    assert peaks(explanation.devices[0]) == peaks(gpu.allocator)
    assert "mid-run" in messages(explanation)


def test_a_cache_that_was_emptied_keeps_its_peak(explain):
    gpu = Gpu()
    gpu.free(address := gpu.allocate(99 * MIB))
    gpu.record("segment_free", addr=address, size=gpu.segments.pop(address))
    assert peaks(explain(snapshot_of(gpu)).devices[0]) == (100 * MIB, 100 * MIB)  # The last MiB is not split off.


def test_a_pending_free_is_not_allocated(explain):
    gpu = Gpu()
    gpu.record("free_requested", addr=gpu.allocate(40 * MIB), size=40 * MIB)
    gpu.free(gpu.allocate(30 * MIB))
    snapshot = snapshot_of(gpu)
    snapshot["segments"][0]["blocks"][0]["state"] = "active_awaiting_free"
    explanation = explain(snapshot)
    assert (peaks(explanation.devices[0]), explanation.findings) == ((40 * MIB, 70 * MIB), ())


@pytest.mark.parametrize(
    ("settings", "block_mib"),
    [({}, 70), ({"max_split_size": 64 * MIB}, 84), ({"roundup_power2_divisions": {"64": 4}}, 80)],
)
def test_the_allocators_settings_change_the_size_of_a_block(explain, settings, block_mib):
    segment = {"address": 1 << 40, "total_size": 84 * MIB, "blocks": []}
    events = [{"action": action, "addr": 1 << 40, "size": 70 * MIB} for action in ("alloc", "free_completed")]
    snapshot = {"segments": [segment], "device_traces": [events], "allocator_settings": settings}
    assert explain(snapshot).devices[0].peak_allocated_bytes == block_mib * MIB


def test_addresses_from_a_modified_allocator_fall_back_to_rounded_requests(explain):
    gpu = Gpu()
    gpu.free(gpu.allocate(99 * MIB - 1))
    for event in gpu.events[1:]:
        event["addr"] = 4096
    explanation = explain(snapshot_of(gpu))
    assert peaks(explanation.devices[0]) == (99 * MIB, 100 * MIB)
    assert "rounded requests" in messages(explanation) and not has_error(explanation.findings)


def test_a_bare_list_of_segments_in_the_layout_of_torch_2_0_names_its_holders(explain):
    history = [{"addr": 0, "real_size": 5 * MIB - 9, "frames": stack(7)}]
    blocks = [
        {"size": 15 * MIB, "state": "inactive"},
        {"size": 5 * MIB, "state": "active_allocated", "history": history},
    ]
    (device,) = explain([{"device": 2, "address": 0, "total_size": 20 * MIB, "blocks": blocks}]).devices
    assert (device.index, peaks(device), device.timeline) == (2, (5 * MIB, 20 * MIB), None)
    assert [(holder.line, holder.size_bytes) for holder in device.holders] == [(7, 5 * MIB)]


def test_the_holders_are_the_users_lines_at_the_peak_or_else_the_nearest_thing(explain):
    gpu, library = Gpu(), "C:\\env\\Lib\\site-packages\\peft\\layer.py"
    gpu.free(gpu.allocate(100 * MIB, stack(1)))
    held = [gpu.allocate(40 * MIB, stack(2)) for _ in range(3)]
    gpu.allocate(30 * MIB, [frame(f"{TORCH}/nn/functional.py", 5, "linear"), frame(library, 6, "forward")])
    gpu.allocate(20 * MIB, [frame("", 0, "torch::autograd::Engine::thread_main")])
    for address in held:
        gpu.free(address)
    gpu.allocate(12 * MIB, stack(3))
    holders = explain(snapshot_of(gpu)).devices[0].holders
    assert [(each.file, each.line, each.function, each.size_bytes // MIB, each.blocks) for each in holders] == [
        ("/home/ada/train.py", 2, "step", 120, 3),
        (library, 6, "forward", 30, 1),
        (None, None, "the backward pass", 20, 1),
    ]


def test_thinning_keeps_spikes_that_last_one_event(explain):
    gpu, spikes = Gpu(), {1234: 500 * MIB, 4321: 300 * MIB}
    for step in range(6000):
        gpu.free(gpu.allocate(spikes.get(step, 512)))
    timeline = explain(snapshot_of(gpu)).devices[0].timeline
    assert len(timeline.event) < 4000 and set(spikes.values()) < set(timeline.allocated_bytes)
    assert all(earlier <= later for earlier, later in pairwise(timeline.seconds))
    assert timeline.seconds[-1] == pytest.approx((len(gpu.events) - 1) / 1000)


@pytest.mark.parametrize(("is_holed", "code"), [(True, "oom-fragmentation"), (False, "oom-unexplained")])
def test_an_oom_event_is_diagnosed_from_the_state_at_that_moment(explain, is_holed, code):
    gpu = Gpu()
    gpu.free(gpu.allocate(1000 * MIB))
    held = [gpu.allocate(100 * MIB, stack(4)) for _ in range(10)]
    for _ in range(5 * is_holed):
        gpu.free(held.pop(len(held) - 2 - _))
    number = len(gpu.events)
    gpu.record("oom", size=200 * MIB, device_free=10 * MIB, frames=stack(8))
    for address in held:
        gpu.free(address)
    explanation = explain(snapshot_of(gpu))
    (finding,) = explanation.findings
    assert (finding.severity, finding.code) == ("error", code)
    assert all(part in finding.message for part in ("200 MiB", "train.py:8", "train.py:4"))
    assert explanation.devices[0].timeline.out_of_memory_events == (number,)


def test_an_empty_snapshot_has_nothing_to_explain(explain):
    assert [finding.code for finding in explain({"segments": [], "device_traces": [[]]}).findings] == [
        "nothing-to-explain"
    ]
