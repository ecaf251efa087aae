"""SmolLM2-135M-Instruct, saved again in 60 MB shards."""

import pytest
import torch

from support.jobs import command_json, result_of
from support.real import SMOLLM2, smollm2
from weighbridge.engine.jobs.workspace import Workspace
from weighbridge.engine.requests import Load

pytestmark = pytest.mark.hub


@pytest.fixture(scope="module")
def original():
    try:
        return smollm2()
    except OSError as error:
        pytest.skip(f"the Hub is out of reach: {error}")


@pytest.fixture(scope="module")
def sharded(original, tmp_path_factory):
    folder = tmp_path_factory.mktemp("smollm2")
    original.save_pretrained(folder, max_shard_size="60MB")
    return folder


def test_inspect_lists_every_part_and_272_tensors(sharded):
    status, inspection = command_json("inspect", sharded)
    files = sorted(path.name for path in sharded.glob("*.safetensors"))
    assert len(files) > 1
    assert (status, [part["file"] for part in inspection["parts"]], len(inspection["tensors"])) == (0, files, 272)


def test_check_finds_nothing(sharded):
    status, report = command_json("check", sharded)
    assert (status, report["findings"]) == (0, [])


def test_load_gives_the_weights_that_transformers_has(sharded, original):
    workspace = Workspace()
    result_of(Load(str(sharded), "cpu"), workspace)
    torch.testing.assert_close(workspace.weights, dict(original.named_parameters()), rtol=0, atol=0)


def test_the_smallest_chunk_needs_less_than_half_the_baselines_memory(sharded):
    status, sweep = command_json("sweep", sharded, "--kernel", "mlp", "--tokens", "4096", "--repeats", "1")
    assert (status, sweep["setup"]["hidden"], sweep["setup"]["intermediate"]) == (0, 576, 1536)
    assert {"chunk_tokens", "peak_bytes", "predicted_bytes", "seconds"} <= sweep["points"][0].keys()
    assert sweep["points"][0]["peak_bytes"] < sweep["baseline"]["peak_bytes"] / 2


@pytest.mark.parametrize("name", [SMOLLM2, "openai-community/gpt2", "google-t5/t5-small"])
@pytest.mark.usefixtures("original")
def test_models_from_the_hub_are_sound(name):
    status, report = command_json("check", name, "--checksums")
    assert (status, {finding["code"] for finding in report["findings"]} - {"other-weights"}) == (0, {"checksums-match"})
