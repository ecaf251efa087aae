"""A limit on the size of a file stands in for a disk that fills up during a write."""

import resource
from contextlib import contextmanager

import pytest

from weighbridge.app.storage import settings
from weighbridge.engine.api.errors import CannotWrite

WRITERS = {
    "sample": "sample {out}",
    "consolidate": "consolidate {sample}/model {out} --no-config",
    "repair": "repair {sample}/adapter-broken {out} --zero-non-finite",
    "merge": "merge {sample}/adapter-sound {out} --base {sample}/model",
}


@contextmanager
def file_size_limit(size_bytes):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def run(cli, writer, sample, out):
    status, report = cli.json(*(word.format(sample=sample, out=out) for word in WRITERS[writer].split()))
    return status, [finding["code"] for finding in report["findings"]]


@pytest.mark.parametrize("writer", WRITERS)
def test_a_full_disk_is_reported_and_no_partial_output_is_left(writer, cli, sample, tmp_path):
    with file_size_limit(1 << 20):
        outcome = run(cli, writer, sample, tmp_path / "out")
    assert outcome == (1, ["cannot-write"])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("writer", WRITERS)
def test_a_folder_that_is_not_writable_is_reported(writer, cli, sample):
    assert run(cli, writer, sample, "/proc/out") == (1, ["cannot-write"])


def test_settings_that_cannot_be_saved_stay_as_they_were():
    settings.save(engine="builtin")
    with pytest.raises(CannotWrite), file_size_limit(1 << 10):
        settings.save(engine="x" * 2000)
    assert (settings.engine(), list(settings.path().parent.iterdir())) == ("builtin", [settings.path()])
