import pickle

import pytest

from support.jobs import result_of
from support.written_runs import write_checkpoint, write_run
from weighbridge.engine.api.errors import Unsupported
from weighbridge.engine.api.requests import RecognisePath
from weighbridge.engine.sources.recognise import contents_of


def jobs_for(path):
    contents = result_of(RecognisePath(str(path)))
    jobs = ["explain"] * contents.is_for_explain + ["inspect"] * contents.is_for_inspect
    return jobs + ["dataset"] * contents.is_dataset + ["config"] * contents.is_training_config


@pytest.mark.parametrize(
    ("name", "content", "job"),
    [
        ("memory.pt", pickle.dumps({"segments": [], "device_traces": [[]]}), "explain"),
        ("weights.pickle", pickle.dumps({"layer.weight": [1.0]}), "inspect"),
        ("slurm-7.out", b"step 1\n", "explain"),
        ("output", b"step\n" * 50_000 + b"torch.OutOfMemoryError: CUDA out of memory.", "explain"),
        ("README.md", b"If you run out of memory, use a smaller batch.", "inspect"),
        ("merges.txt", b"t h\n", "inspect"),
        ("train.jsonl", b'{"text": "CUDA out of memory"}\n', "dataset"),
        ("alpaca.json", b'\xef\xbb\xbf[\r\n {"instruction": "a"}]', "dataset"),
        ("lines.json", b'{"text": "a"}\r\n{"text": "b"}\r\n', "dataset"),
        ("TRAIN.CSV", b"text\na\n", "dataset"),
        ("novel.txt", b"It was a dark night.", "dataset"),
        ("sft.json", b'{\n "model_name_or_path": "org/model"\n}', "config"),
        ("qlora.yml", b"micro_batch_size: 2  # Lower it if you run out of memory.", "config"),
        ("model.safetensors.part", b"\0\0", "inspect"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_is_recognised_by_its_content_or_its_name(tmp_path, name, content, job):
    (tmp_path / name).write_bytes(content)
    assert jobs_for(tmp_path / name) == [job]


def test_a_recording_that_shares_its_folder_with_weights_is_opened_as_both(tmp_path):
    assert jobs_for(write_run(tmp_path / "run", 1)) == ["explain"]
    assert jobs_for(write_run(write_checkpoint(tmp_path, 1), 1)) == ["explain", "inspect"]


def test_a_hub_id_is_left_to_inspect():
    assert jobs_for("someone/some-model") == ["inspect"]


@pytest.mark.parametrize(
    ("name", "content", "job"),
    [
        ("modules.json", '[{"idx": 0}]', "inspect"),
        ("quantize_config.json", '{"bits": 4}', "inspect"),
        ("all_results.json", '{"epoch": 1}', "inspect"),
        ("USE_POLICY.txt", "Be kind.", "inspect"),
        ("sft.json", '{"model_name_or_path": "org/model"}', "config"),
        ("train.jsonl", '{"text": "a"}', "dataset"),
        ("train_log.txt", "step 1", "explain"),
    ],
)
def test_json_or_text_beside_a_model_opens_it_unless_it_is_plainly_something_else(tmp_path, name, content, job):
    for each, text in {"config.json": "{}", "model.safetensors": "", name: content}.items():
        (tmp_path / each).write_text(text)
    assert jobs_for(tmp_path / name) == [job]


def test_a_picture_is_refused_but_weights_open_under_any_name(sample, tmp_path):
    (tmp_path / "cat.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(64))
    with pytest.raises(Unsupported, match=r"cat\.png is not a kind of file"):
        contents_of(str(tmp_path / "cat.png"))
    (tmp_path / "tuned.lora").symlink_to(sample / "adapter-sound/adapter_model.safetensors")
    assert jobs_for(tmp_path / "tuned.lora") == ["inspect"]
