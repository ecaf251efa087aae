"""A limit on the size of a file stands in for a disk that fills up in mid-write."""

import os
import resource
from functools import partial

import pytest

from support.jobs import command_json
from weighbridge.app.storage import settings
from weighbridge.engine.api.errors import CannotWrite

WRITERS = {
    "sample": "sample {out}",
    "consolidate": "consolidate {sample}/model {out} --no-config",
    "repair": "repair {sample}/adapter-broken {out} --zero-non-finite",
    "merge": "merge {sample}/adapter-sound {out} --base {sample}/model",
}


def run(writer, sample, out, **options):
    words = (word.format(sample=sample, out=out) for word in WRITERS[writer].split())
    status, report = command_json(*words, **options)
    return status, [finding["code"] for finding in report["findings"]]


@pytest.mark.parametrize("writer", WRITERS)
def test_a_disk_that_fills_up_is_named_and_nothing_is_left(writer, sample, tmp_path):
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    assert run(writer, sample, tmp_path / "out", preexec_fn=limit) == (1, ["cannot-write"])
    assert not os.listdir(tmp_path)  # noqa: PTH208


@pytest.mark.parametrize("writer", WRITERS)
def test_a_folder_that_nobody_may_write_to_is_named(writer, sample):
    assert run(writer, sample, "/proc/out") == (1, ["cannot-write"])


def test_settings_that_cannot_be_saved_stay_as_they_were():
    settings.save(engine="builtin")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 10, limits[1]))
    try:
        with pytest.raises(CannotWrite):
            settings.save(engine="x" * 2000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (settings.engine(), list(settings.path().parent.iterdir())) == ("builtin", [settings.path()])
