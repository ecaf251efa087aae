import hashlib
from pathlib import Path, PureWindowsPath

import huggingface_hub as hf
import pytest

from support.hub_server import COMMIT
from support.jobs import check, failure_of, result_of, returned
from weighbridge.engine.api.requests import Check, Consolidate, Inspect
from weighbridge.engine.sources.locate import locate
from weighbridge.engine.util import hub_cache


@pytest.mark.parametrize(("kind", "status"), [("api", 429), ("api", 503), ("GET", 503), ("range", 429)])
def test_a_busy_hub_is_tried_again(kind, status, hub):
    hub.busy[kind] = [status] * 2
    report = result_of(Inspect("org/tiny")) if kind == "range" else check("org/tiny")
    assert (report.tensor_count, hub.busy[kind]) == (75, [])


@pytest.mark.parametrize(("status", "cause"), [(429, "limiting the rate"), (503, "unavailable")])
def test_a_hub_that_stays_busy_is_reported_as_busy(status, cause, hub):
    hub.busy["api"] = [status] * 3
    finding = failure_of(Check("org/tiny"))
    assert finding.code == "download-failed"
    assert cause in finding.message and str(status) in finding.message and "spelling" not in finding.remedy


def test_a_pull_request_is_downloaded_at_its_revision(hub, tmp_path):
    assert check("hf://org/tiny@refs/pr/1").tensor_count == 75
    assert (tmp_path / "cache/models--org--tiny/refs/refs/pr/1").exists()


def test_a_revision_that_cannot_be_found_is_named(hub):
    assert failure_of(Check("hf://org/absent@refs/pr/1")).message.startswith("org/absent@refs/pr/1 is neither")


def test_a_cached_copy_without_its_tokenizer_serves_only_jobs_that_need_none(hub, tmp_path):
    consolidate = Consolidate("org/tiny", str(tmp_path / "out"), against_config=False)
    hf.snapshot_download("org/tiny", ignore_patterns=["tokenizer*"])
    hub.busy["api"] = [503] * 6
    assert [(each.severity, each.code) for each in check("org/tiny").findings] == [("note", "tokenizer-unchecked")]
    assert "has its weights, but no tokenizer" in failure_of(consolidate).message
    result_of(consolidate)
    assert (tmp_path / "out/tokenizer.json").exists()


def test_checking_a_hub_model_fetches_and_checks_its_tokenizer(hub, model):
    (model / "tokenizer.json").write_text('{\n  "model": {')
    (finding,) = check("org/tiny").findings
    assert (finding.code, finding.file) == ("file-truncated", "tokenizer.json") and "hf download" in finding.remedy


def test_a_tokenizer_that_the_repository_lacks_is_reported_if_the_cache_lists_its_files(hub, model, tmp_path):
    for path in model.glob("tokenizer*"):
        path.unlink()
    (finding,) = check("org/tiny").findings
    is_listed = (tmp_path / "cache/models--org--tiny/trees").exists()  # Older clients keep no list.
    assert finding.code == ("tokenizer-missing" if is_listed else "tokenizer-unchecked")


def test_trained_weights_beside_an_adapter_are_downloaded_with_it(hub, tmp_path):
    hub.folder = tmp_path / "repository"
    hub.folder.mkdir()
    names = {"adapter_config.json", "adapter_model.safetensors", "non_lora_trainables.bin"}
    for name in (*names, "optimizer.pt"):
        (hub.folder / name).write_text(name)
    assert {path.name for path in returned(locate("org/tiny")).path.iterdir()} == names


def test_the_cache_is_read_as_the_hubs_own_client_reads_it(hub, tmp_path):
    file = Path(hf.hf_hub_download("org/tiny", "config.json"))
    cache = tmp_path / "cache"
    assert hub_cache.main_snapshot(cache, "org/tiny") == file.parent
    assert hub_cache.enclosing_snapshot(file) == (file.parent, "org/tiny", COMMIT, cache)
    assert hub_cache.blob_digest(file) == hashlib.sha256(file.read_bytes()).hexdigest()
    assert hub_cache.is_in_cache(str(file)) and hub_cache.is_in_cache(str(PureWindowsPath(file)))
    assert not hub_cache.is_in_cache(str(cache)) and hub_cache.enclosing_snapshot(cache) is None
