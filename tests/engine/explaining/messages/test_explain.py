import tracemalloc

import pytest

from support.jobs import returned
from support.messages import LIBRARIES, bar, prose, traceback
from weighbridge.engine.api.errors import CannotOpen
from weighbridge.engine.explaining.messages import explain
from weighbridge.engine.explaining.messages.explain import explain_log, explain_text

BACKWARD = traceback("torch/_tensor.py:backward", "torch/utils/checkpoint.py:backward", "peft/layer.py:forward")
LOG = f"{bar(1)}{bar(3999)}{BACKWARD}{prose()}\n"


def only_finding(text):
    (finding,) = explain_text(text, "run.log").findings
    return finding


@pytest.mark.parametrize(
    ("frames", "code", "place"),
    [
        (["torch/_tensor.py:backward", "peft/layer.py:forward"], "oom-unexplained", "backward pass at step 501 of"),
        (["peft/layer.py:forward"], "oom-unexplained", "in the forward pass"),
        (["a.py:forward", "torch/nn/functional.py:cross_entropy"], "oom-unexplained", "computing the loss"),
        (["torch/optim/adam.py:_init_group"], "oom-unexplained", "optimizer's step"),
        (["transformers/trainer.py:evaluation_loop", "a.py:forward"], "oom-in-evaluation", "evaluation after step 500"),
    ],
)
def test_the_traceback_and_the_bar_place_the_error(frames, code, place):
    finding = only_finding(f"{bar(500)}\n{bar(3, 10)}\x1b[A{traceback(*frames)}{prose()}")
    assert finding.code == code
    assert place in finding.message and "/home/zoë/train.py:41 (main)" in finding.message


@pytest.mark.parametrize(
    ("before", "code"),
    [
        (bar(2, 4, "Loading checkpoint shards: ") + traceback("transformers/a.py:from_pretrained"), "oom-never-fitted"),
        (traceback("torch/nn/modules/module.py:_apply"), "oom-never-fitted"),
        (bar(9, 9, "Map: ") + bar(0) + BACKWARD, "oom-never-fitted"),
        (bar(5000) + bar(0) + BACKWARD, "oom-unexplained"),
        (bar(0, label="Epoch 3: ") + BACKWARD, "oom-unexplained"),
        (BACKWARD, "oom-unexplained"),
    ],
)
def test_a_run_never_fitted_only_if_it_is_known_to_have_made_no_step(before, code):
    assert only_finding(before + prose()).code == code


def test_another_process_is_the_cause_even_while_loading():
    text = traceback("transformers/a.py:from_pretrained") + prose(allocated=2, listed=[20])
    assert only_finding(text).code == "oom-other-process"


@pytest.mark.parametrize(
    ("frames", "place"),
    [
        (f"Cell In[3], line 5\n----> 5 go()\nFile {LIBRARIES}/torch/_tensor.py:5, in Tensor.backward(self)", "In[3]:5"),
        (f"<ipython-input-2-ab> in <cell line: 0>()\n---> 12 go()\n{LIBRARIES}/torch/a.py in backward(self)", "ab>:12"),
        (f"│ /home/ada/t.py:8 in main    │\n│ {LIBRARIES}/torch/_tensor.py:5 in backward │\n╰───╯", "t.py:8"),
    ],
)
def test_tracebacks_from_notebooks_and_rich_are_read(frames, place):
    message = only_finding(f"{frames}\n{prose()}").message
    assert place in message and "backward pass" in message


def test_interleaved_ranks_give_one_finding_for_each_cause():
    texts = {
        2: BACKWARD + prose(),
        0: traceback("a.py:forward", "b.py:f", "c.py:g") + prose().replace("GPU 1", "GPU 0"),
    }
    rows = zip(*([f"[rank{rank}]: {line}" for line in text.split("\n")] for rank, text in texts.items()), strict=True)
    log = "\n".join(line for row in rows for line in row) + "\n[rank1]: RuntimeError: CUDA error: out of memory\n"
    explanation = explain_text(log + prose()[:70], "run.log")
    (finding,) = explanation.findings
    assert finding.message.startswith("Rank 2: GPU 1") and finding.message.endswith("on rank 0.")
    assert "backward" in finding.message
    assert [(device.index, device.peak_allocated_bytes) for device in explanation.devices] == [
        (0, 22 << 30),
        (1, 22 << 30),
    ]


def test_a_traceback_with_no_rank_is_read_after_a_ranks_warning():
    assert only_finding(f"[rank0]: a warning\n{LOG}") == only_finding(LOG)


def test_the_last_error_is_explained_and_not_one_that_the_run_survived():
    assert only_finding(f"{prose(allocated=17, unallocated=5.5)}\nretrying\n{LOG}") == only_finding(LOG)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_reads_the_same_in_any_encoding(tmp_path, encoding, newline):
    (path := tmp_path / "run.log").write_text(LOG, encoding, newline=newline)
    assert returned(explain_log(path)) == explain_text(LOG, "run.log")


def test_stray_bytes_do_not_hide_a_message(tmp_path):
    (path := tmp_path / "run.log").write_bytes(b"start\n" + bytes(300) + b"\xe2\x96\n" + LOG.encode())
    assert "step 4,000" in returned(explain_log(path)).findings[0].message


def test_a_wrapped_message_is_found_wherever_a_block_ends(tmp_path, monkeypatch):
    wrapped = "\n".join(prose()[start : start + 34] for start in range(0, len(prose()), 34))
    (path := tmp_path / "run.log").write_text(BACKWARD + wrapped, "utf-8")
    for characters in range(120, 500, 31):
        monkeypatch.setattr(explain, "_BLOCK_CHARACTERS", characters)
        assert returned(explain_log(path)) == explain_text(BACKWARD + prose(), "run.log")


def test_a_long_log_is_not_held_in_memory(tmp_path):
    (path := tmp_path / "run.log").write_text(f"{'loss 1.25 ' * 30}\n" * 100_000 + LOG, "utf-8")
    returned(explain_log(path))
    tracemalloc.start()
    try:
        assert returned(explain_log(path)).findings == (only_finding(LOG),)
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("content", [b"", b"loss 1.2\nKilled\n", bytes(range(256))])
def test_a_file_with_no_message_has_nothing_to_explain(tmp_path, content):
    (path := tmp_path / "run.log").write_bytes(content)
    assert [finding.code for finding in returned(explain_log(path)).findings] == ["nothing-to-explain"]


def test_a_missing_file_is_a_clear_error(tmp_path):
    with pytest.raises(CannotOpen, match=r"absent\.log"):
        returned(explain_log(tmp_path / "absent.log"))


def test_text_copied_from_a_web_page_may_have_no_break_spaces():
    assert only_finding(LOG.replace(" ", "\N{NO-BREAK SPACE}")) == only_finding(LOG)
