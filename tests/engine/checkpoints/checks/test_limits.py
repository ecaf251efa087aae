import json

import pytest

from support.jobs import failure_of
from weighbridge.engine.api.requests import Check, Consolidate, Fit, Score


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"num_hidden_layers": 10**6}, "num_hidden_layers to 1,000,000, which is past the limit of 1,000 layers"),
        ({"num_hidden_layers": 2**70}, "past the limit of 1,000 layers"),
        ({"vision_config": {"depth": 10**6}}, "depth to 1,000,000"),
        ({"num_local_experts": 10**7}, "past the limit of 100,000 experts"),
    ],
)
def test_a_config_too_large_to_build_is_refused_by_every_job_that_builds_it(change, words, model, tmp_path):
    config = model / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    (text := tmp_path / "text.txt").write_text("Some words.")
    path = str(model)
    for request in (Check(path), Consolidate(path, str(tmp_path / "out")), Fit(path, 64), Score(path, text=str(text))):
        finding = failure_of(request)
        assert (finding.code, finding.file, words in finding.message) == ("past-limit", "config.json", True)
