import torch

from weighbridge.engine.memory.peaks import track_peak

MIB = 1 << 20


def test_a_peak_too_brief_for_polling_is_caught_and_what_was_resident_is_left_out(device):
    def block(size_bytes):
        return torch.empty(size_bytes, dtype=torch.uint8, device=device)

    held = [block(50 * MIB)]
    with track_peak(torch.device(device)) as reading:
        held.append(block(2 * MIB))
        block(20 * MIB)
        held.append(block(4 * MIB))
    assert reading.peak_bytes == 22 * MIB
    assert reading.reserved_bytes >= 72 * MIB if device == "cuda" else reading.reserved_bytes is None


def test_cuda_peaks_come_from_a_freshly_reset_counter(monkeypatch):
    counters = {"now": 100, "peak": 9000}
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", lambda _: counters.update(peak=counters["now"]))
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: counters["now"])
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda _: counters["peak"])
    monkeypatch.setattr(torch.cuda, "max_memory_reserved", lambda _: 2 * counters["peak"])
    with track_peak(torch.device("cuda:1")) as reading:
        counters.update(now=150, peak=max(counters["peak"], 400))
        reading.mark()  # It resets the counters, and the reserved peak must outlast that.
    assert (reading.resident_bytes, reading.peak_bytes, reading.reserved_bytes) == (100, 300, 800)


def test_mps_peaks_come_from_the_counter_after_each_operation(monkeypatch):
    monkeypatch.setattr(torch.mps, "current_allocated_memory", iter([100, 150, 400, 120]).__next__)
    with track_peak(torch.device("mps")) as reading:
        torch.ones(1).neg().neg()
    assert reading.peak_bytes == 300
