import shutil

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from support.files import cut, shard
from support.jobs import check, failure_of, result_of
from support.models import tiny_lm
from support.streams import WrittenStream, explained
from weighbridge.engine import jobs
from weighbridge.engine.api.requests import Score, WriteSample
from weighbridge.engine.jobs.workspace import Workspace


def test_an_existing_folder_is_replaced_only_with_force(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "model.safetensors").touch()
    (tmp_path / "notes.txt").touch()
    assert failure_of(WriteSample(str(tmp_path))).code == "target-exists"
    assert (tmp_path / "model" / "model.safetensors").exists()
    assert check(result_of(WriteSample(str(tmp_path), force=True)).model).findings == ()
    names = sorted(path.name for path in tmp_path.iterdir())
    assert names == ["adapter-broken", "adapter-sound", "model", "notes.txt", "run-died"]


def test_cancel_leaves_nothing_behind(tmp_path):
    job = jobs.run(WriteSample(str(tmp_path)), Workspace())
    next(event for event in job if list(tmp_path.rglob("*.safetensors")))
    job.close()
    assert not list(tmp_path.iterdir())


def test_a_place_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    finding = failure_of(WriteSample(str(tmp_path / "file" / "sample")))
    assert (finding.code, str(tmp_path) in finding.message) == ("cannot-write", True)


def test_force_spares_a_folder_that_holds_anything_else(tmp_path):
    (tmp_path / "model").mkdir()
    (mine := tmp_path / "model/notes.txt").write_text("mine")
    assert (failure_of(WriteSample(str(tmp_path), force=True)).code, mine.exists()) == ("target-exists", True)


def test_force_spares_a_users_own_model_in_a_folder_called_model(tmp_path):
    tiny_lm("llama").save_pretrained(tmp_path / "model")
    (tmp_path / "model/generation_config.json").unlink()
    before = (tmp_path / "model/model.safetensors").read_bytes()
    assert "is not an earlier sample" in failure_of(WriteSample(str(tmp_path), force=True)).message
    assert (tmp_path / "model/model.safetensors").read_bytes() == before


def test_force_restores_a_damaged_sample_that_has_no_tokenizer(sample, tmp_path):
    old = shutil.copytree(sample, tmp_path / "old", ignore=shutil.ignore_patterns("tokenizer*", "sample.txt"))
    cut(old / "model" / shard(2), 10)
    assert check(result_of(WriteSample(str(old), force=True)).model).findings == ()
    assert (old / "model/tokenizer.json").exists()


def test_a_stray_file_in_one_folder_keeps_them_all_as_they_were(sample, tmp_path):
    old = shutil.copytree(sample, tmp_path / "old", ignore=shutil.ignore_patterns("tokenizer*"))
    (old / "adapter-sound/notes.txt").write_text("mine")
    assert "notes.txt" in failure_of(WriteSample(str(old), force=True)).message
    assert not (old / "model/tokenizer.json").exists()


def test_the_tokenizer_fits_the_model_and_keeps_any_text(sample):
    tokenizer, text = AutoTokenizer.from_pretrained(sample / "model"), "The naïve scale, весы, 秤\n"
    assert len(tokenizer) == AutoConfig.from_pretrained(sample / "model").vocab_size
    assert tokenizer.decode(tokenizer(text).input_ids, skip_special_tokens=True) == text


def test_the_samples_text_scores_as_transformers_scores_it(sample):
    text = sample / "model/sample.txt"
    scores = result_of(Score(str(sample / "model"), str(text), str(sample / "adapter-sound"), device="cpu"))
    ids = AutoTokenizer.from_pretrained(sample / "model")(text.read_text(), return_tensors="pt").input_ids
    model = AutoModelForCausalLM.from_pretrained(sample / "model", dtype=torch.float32)
    assert scores.base.nll == pytest.approx(model(ids, labels=ids).loss.item(), rel=1e-4)
    assert scores.findings == ()


def test_the_samples_run_died_of_a_long_batch_and_can_be_planned(sample):
    result, _ = explained(sample / "run-died")
    assert [finding.code for finding in result.findings] == ["oom-long-batch"]
    assert result.run.fit_settings["path"] == str(sample / "model")


def test_force_spares_a_users_own_recording(tmp_path):
    stream = WrittenStream(tmp_path / "run-died", pid=1)
    assert (failure_of(WriteSample(str(tmp_path), force=True)).code, stream.path.exists()) == ("target-exists", True)
