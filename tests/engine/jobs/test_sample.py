from support.jobs import check, failure_of, result_of
from weighbridge.engine import jobs
from weighbridge.engine.jobs.workspace import Workspace
from weighbridge.engine.requests import WriteSample


def test_an_existing_folder_is_replaced_only_with_force(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "model.safetensors").touch()
    (tmp_path / "notes.txt").touch()
    assert failure_of(WriteSample(str(tmp_path))).code == "target-exists"
    assert (tmp_path / "model" / "model.safetensors").exists()
    assert check(result_of(WriteSample(str(tmp_path), force=True)).model).findings == ()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["adapter-broken", "adapter-sound", "model", "notes.txt"]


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
