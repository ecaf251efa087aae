"""A fixture that replaces `sample` with a copy a tenth of the size, for tests that copy or rewrite its files.

Import it into a conftest.py. The copy has the same files and tensor names, with narrower heads and MLPs.
"""

import json
import shutil

import pytest
from safetensors.torch import load_file, save_file

HEAD_DIM, INTERMEDIATE = 2, 16


@pytest.fixture(scope="session")
def sample(sample, tmp_path_factory):
    folder = tmp_path_factory.mktemp("small-sample")
    shutil.copytree(sample, folder, ignore=shutil.ignore_patterns("*.safetensors"), dirs_exist_ok=True)
    config = _update_json(folder / "model/config.json", head_dim=HEAD_DIM, intermediate_size=INTERMEDIATE)
    for path in folder.glob("*/adapter_config.json"):
        _update_json(path, base_model_name_or_path=str(folder / "model"))
    queries, keys = (HEAD_DIM * config[key] for key in ("num_attention_heads", "num_key_value_heads"))
    outputs = {"q_proj": queries, "k_proj": keys, "v_proj": keys, "gate_proj": INTERMEDIATE, "up_proj": INTERMEDIATE}
    inputs = {"o_proj": queries, "down_proj": INTERMEDIATE}

    def narrow(name, tensor):
        module = next((word for word in name.split(".") if word.endswith("_proj")), None)
        if module in outputs and "lora_A" not in name:
            return tensor[: outputs[module]]
        if module in inputs and "lora_B" not in name:
            return tensor[:, : inputs[module]].contiguous()
        return tensor

    for path in sample.glob("*/*.safetensors"):
        tensors = {name: narrow(name, tensor) for name, tensor in load_file(path).items()}
        save_file(tensors, folder / path.relative_to(sample), {"format": "pt"})
    return folder


def _update_json(path, **changes):
    value = json.loads(path.read_text()) | changes
    path.write_text(json.dumps(value))
    return value
