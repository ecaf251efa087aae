"""Replacing damaged files with the Hub's, in the cache and in a `--local-dir` folder."""

import os
import shutil
from pathlib import Path

import huggingface_hub as hf
import pytest

from support.files import cut, shard
from support.jobs import check, failure_of, result_of
from weighbridge.engine.api.requests import DownloadAgain
from weighbridge.engine.api.results.checkpoints import DamagedDownload

DAMAGED = (shard(2),)


@pytest.fixture(params=["cache", "local-dir"])
def copy(request, hub, tmp_path):
    """A downloaded copy of the Hub's model."""
    folder = tmp_path / "mine" if request.param == "local-dir" else None
    path = Path(hf.snapshot_download("org/tiny", local_dir=folder, max_workers=1))
    hub.fetched.clear()
    return path


local_dir_only = pytest.mark.parametrize("copy", ["local-dir"], indirect=True)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_only_the_cut_and_the_missing_shard_are_downloaded_again(copy, hub):
    cut(copy / shard(2), 100)
    (copy / shard(3)).unlink()
    damaged = check(copy).damaged_download
    assert damaged == DamagedDownload((shard(2), shard(3)), None if copy.name == "mine" else "org/tiny")
    result_of(DownloadAgain(str(copy), damaged.files, "org/tiny"))
    report = check(copy, checksums=True)
    assert (hub.fetched, report.damaged_download) == ([shard(2), shard(3)], None)
    assert [each for each in report.findings if each.severity == "error"] == []


def test_a_failed_transfer_leaves_every_file_as_it_was(copy, hub):
    cut(copy / shard(2), 100)
    before, hub.busy["GET"] = contents(copy), [403]
    assert failure_of(DownloadAgain(str(copy), DAMAGED, "org/tiny")).code == "download-failed"
    assert contents(copy) == before


@local_dir_only
def test_a_client_that_deletes_the_old_file_first_loses_nothing(copy, monkeypatch):
    def delete_and_fail(_repo_id, name, *, local_dir, **_):
        Path(local_dir, name).unlink(missing_ok=True)
        raise OSError("The connection was reset")

    before = contents(copy)
    monkeypatch.setattr(hf, "hf_hub_download", delete_and_fail)
    assert "was reset" in failure_of(DownloadAgain(str(copy), DAMAGED, "org/tiny")).message
    assert contents(copy) == before


@local_dir_only
def test_a_wrong_hub_id_replaces_nothing(copy, hub):
    before = contents(copy)
    for typed, cause in (("org/other", "The Hub has no"), ("", "not a Hub id"), ("two words", "not a Hub id")):
        assert cause in failure_of(DownloadAgain(str(copy), DAMAGED, typed)).message
    assert (contents(copy), hub.fetched) == (before, [])


def test_a_file_that_was_never_downloaded_is_not_replaced(model, hub):
    cut(model / shard(2), 100)
    assert check(model).damaged_download is None
    assert "no record" in failure_of(DownloadAgain(str(model), DAMAGED, "org/tiny")).message


@local_dir_only
def test_weights_that_were_saved_over_a_download_are_not_offered_for_replacing(copy):
    file = copy / shard(2)
    downloaded_at = file.stat().st_mtime
    file.write_bytes(file.read_bytes()[:-4] + b"0000")
    os.utime(file, (downloaded_at, downloaded_at))  # A failing disk leaves the time as it was.
    assert check(copy, checksums=True).damaged_download == DamagedDownload(DAMAGED, None)
    os.utime(file, (downloaded_at, downloaded_at + 3600))
    report = check(copy, checksums=True)
    assert "checksum-mismatch" in [each.code for each in report.findings] and report.damaged_download is None


@pytest.fixture
def adapter_snapshot(tmp_path):
    return tmp_path / "cache/models--org--adapter/snapshots" / ("b" * 40)


def test_a_damaged_base_is_not_looked_for_in_the_adapters_repository(sample, model, adapter_snapshot):
    shutil.copytree(sample / "adapter-sound", adapter_snapshot)
    cut(model / shard(2), 100)
    report = check(adapter_snapshot, base=str(model))
    (finding,) = (each for each in report.findings if each.code == "file-truncated")
    assert "org/adapter" not in finding.remedy and report.damaged_download is None


def test_the_damaged_file_of_a_run_is_the_one_in_its_latest_checkpoint(sample, adapter_snapshot):
    weights = "checkpoint-5/adapter_model.safetensors"
    shutil.copytree(sample / "adapter-sound", adapter_snapshot / "checkpoint-5")
    cut(adapter_snapshot / weights, 100)
    assert check(adapter_snapshot).damaged_download == DamagedDownload((weights,), "org/adapter")
