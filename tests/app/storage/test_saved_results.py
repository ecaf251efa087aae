import json

import pytest

from support.files import SAVED_STEP, SAVED_SWEEP
from weighbridge.app.storage import saved_results
from weighbridge.engine.api.errors import WeighbridgeError


@pytest.mark.parametrize("path", [SAVED_SWEEP, SAVED_STEP])
def test_a_version_1_file_is_read_and_written_back_unchanged(path):
    assert json.loads(saved_results.encode(saved_results.read(path))) == json.loads(path.read_text())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_results_that_were_saved_again_in_notepad_read_the_same(encoding, tmp_path):
    (path := tmp_path / "a.wbrun.json").write_text(SAVED_SWEEP.read_text(), encoding, newline="\r\n")
    assert saved_results.read(path) == saved_results.read(SAVED_SWEEP)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 1', '"version": 2', "has version 2 of the format"),
        ("weighbridge-run", "other", "does not hold saved results"),
        ('"points": [', '"points": ', "is damaged"),
        ('"tokens": 1024', '"tokens": "many"', "$.sweep.setup.tokens"),
        ('"seconds": 0.02', '"seconds": NaN', "not a finite number"),
        ('"seconds": 0.02', '"seconds": 0', "out of range"),
        ('"seconds_min": 0.018', '"seconds_min": 5', "not between its minimum and its maximum"),
        ('"recommended": null', '"recommended": {"chunk_tokens": 7, "reason": "", "python": ""}', "was not measured"),
        ('"chunk_tokens": 64', '"chunk_tokens": -64', "out of range"),
    ],
)
def test_an_invalid_file_is_refused_with_the_cause(old, new, cause, tmp_path):
    (path := tmp_path / "a.wbrun.json").write_text(SAVED_SWEEP.read_text().replace(old, new))
    with pytest.raises(WeighbridgeError) as refusal:
        saved_results.read(path)
    assert refusal.value.finding.file == "a.wbrun.json" and cause in str(refusal.value)
