"""Neither a report nor saved results ever overwrite a file that the command reads."""

import stat

import pytest
import typer

from support.files import shard
from weighbridge.app.cli.outputs import Outputs
from weighbridge.app.client.supervisor import Supervisor
from weighbridge.app.storage.atomic_write import write_atomically
from weighbridge.engine.api.requests import Check


def test_the_text_to_score_is_not_overwritten_by_its_report(sample, tmp_path, cli):
    (notes := tmp_path / "notes.md").write_text("mine")
    finished = cli("score", sample / "model", "--text", "notes.md", "--report", notes, "--force", cwd=tmp_path)
    assert (finished.returncode, notes.read_text()) == (2, "mine")
    assert "overwrite" in finished.stderr


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
@pytest.mark.parametrize("name", ["config.json", shard(3)])
@pytest.mark.parametrize("given", ["", shard(1)])
def test_a_link_to_a_file_of_the_model_is_refused(link, name, given, model, tmp_path):
    getattr(report := tmp_path / "report.md", link)(model / name)
    with pytest.raises(typer.BadParameter, match="would overwrite an input"):
        Outputs(Check(str(model / given)), report=report, force=True)


def test_an_earlier_report_in_the_models_folder_is_replaced_but_the_model_card_is_not(model):
    for name in ("report.md", "README.md"):
        (model / name).write_text("earlier")
    assert Outputs(Check(str(model)), report=model / "report.md", force=True).write(list) == []
    assert (model / "report.md").read_text() != "earlier"
    with pytest.raises(typer.BadParameter, match="would overwrite an input"):
        Outputs(Check(str(model)), report=model / "README.md", force=True)


def test_a_path_that_any_job_reads_counts_as_an_input(model, tmp_path):
    (report := tmp_path / "report.md").symlink_to(model / "config.json")
    outputs = Outputs(report=report, force=True)
    Supervisor().submit(Check(str(model)))
    assert [finding.code for finding in outputs.write(list)] == ["target-is-input"]


def test_a_report_that_appears_during_the_job_is_kept(tmp_path):
    outputs = Outputs(report=(report := tmp_path / "report.md"), force=False)
    report.write_text("mine")
    assert ([finding.code for finding in outputs.write(list)], report.read_text()) == (["target-exists"], "mine")


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    (path := tmp_path / "report.md").touch(0o600)
    write_atomically(path, b"new")
    assert (stat.S_IMODE(path.stat().st_mode), path.read_bytes()) == (0o600, b"new")
