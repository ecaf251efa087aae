"""An error of the operating system ends in a message and an exit status."""

import errno
import os
import subprocess

import pytest

from support.jobs import COMMAND, failure_of
from weighbridge.app.storage import log, settings
from weighbridge.engine.api.errors import CannotWrite
from weighbridge.engine.api.requests import Inspect
from weighbridge.engine.jobs import inspect


def in_shell(script, *words, **options):
    arguments = ["sh", "-c", script, "sh", *COMMAND, *words]
    return subprocess.run(arguments, stderr=subprocess.PIPE, text=True, check=False, **options)


def assert_ends_in(finished, message):
    assert (finished.returncode, message in finished.stderr) == (1, True), finished.stderr
    assert "Traceback" not in finished.stderr and "Exception" not in finished.stderr


@pytest.mark.parametrize("words", ["--help", "--version", "inspect model", "inspect model --json"])
@pytest.mark.parametrize(("redirection", "cause"), [(">/dev/full", errno.ENOSPC), (">&-", errno.EBADF)])
def test_a_full_or_closed_stdout_is_reported(words, redirection, cause, sample):
    finished = in_shell(f'"$@" {redirection}', *words.split(), cwd=sample)
    assert_ends_in(finished, f"standard output cannot be written: {os.strerror(cause)}")


def test_a_pipe_that_nobody_reads_is_reported():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        assert_ends_in(in_shell('"$@"', "--version", stdout=pipe), "Broken pipe")


@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-"])
@pytest.mark.parametrize(("path", "status"), [("model", 0), ("./absent/model", 1)])
def test_the_exit_status_survives_a_full_or_closed_stderr(redirection, path, status, sample):
    assert in_shell(f'"$@" >/dev/null {redirection}', "inspect", path, cwd=sample).returncode == status


@pytest.mark.parametrize("words", ["inspect model", "sample out", "check /absent --report report.md"])
def test_a_deleted_current_folder_is_reported(words, tmp_path):
    finished = in_shell('mkdir gone; cd gone; rmdir ../gone; "$@"', *words.split(), cwd=tmp_path)
    assert_ends_in(finished, "The current folder no longer exists.")


@pytest.mark.parametrize(
    ("number", "code"),
    [(errno.EMFILE, "system-error"), (errno.ENOSPC, "cannot-write"), (errno.ENOMEM, "out-of-memory")],
)
def test_an_error_inside_a_job_names_its_file_and_cause(number, code, monkeypatch):
    def fail(*_):
        raise OSError(number, os.strerror(number), "/data/model")

    monkeypatch.setattr(inspect, "inspect", fail)
    finding = failure_of(Inspect("model"))
    assert (finding.code, finding.message) == (code, f"/data/model: {os.strerror(number)}.")


def test_log_and_settings_folders_that_cannot_be_made_leave_the_defaults(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "file"))
    log.start()
    log.LOGGER.info("A line")
    log.stop()
    with pytest.raises(CannotWrite, match="Not a directory"):
        settings.save(engine="ssh://box")
    assert (settings.engine(), settings.damage_warning()) == ("builtin", None)
