"""Replacing damaged files with the Hub's, in the cache and in a `--local-dir` folder."""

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
