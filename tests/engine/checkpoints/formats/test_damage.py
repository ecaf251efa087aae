"""Whatever is done to a file, reading it ends in a result or a typed error."""

import json
import os
import struct

import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType
from safetensors.torch import save_file

from support.jobs import events_of, faults
from support.llamas import meta_weights, write_ggml, write_gguf
from weighbridge.engine.api.events import Failed
from weighbridge.engine.api.requests import Check, Diff, Inspect, SurveyLayers

TENSORS = {"a": torch.ones(3, 4), "b": torch.ones(5).half()}
STRIDED = TENSORS | {"t": torch.ones(4, 3).T}


def describe(writer):
    writer.add_token_list(["a", "bc"])
    writer.add_array("nested", [[1, 2], [3]])


WRITERS = {
    "safetensors": lambda path: save_file(TENSORS, path),
    "zip": lambda path: torch.save(STRIDED, path),
    "legacy": lambda path: torch.save(STRIDED, path, _use_new_zipfile_serialization=False),
    "ggjt": lambda path: write_ggml(path, meta_weights(4, vocabulary=3), 1, b"tjgg", 3),
    "ggml": lambda path: write_ggml(path, meta_weights(4, vocabulary=3)),
    "gguf": lambda path: write_gguf(
        path,
        {"tok_embeddings.weight": np.ones((2, 32)), "v": np.ones(2, "f4")},
        "llama",
        GGMLQuantizationType.Q4_0,
        describe,
    ),
}


def damaged(healthy, random):
    data = bytearray(healthy)
    for _ in range(random.integers(1, 4)):
        at = random.integers(min(len(data), random.choice([64, 600, 9999])))
        word = random.choice([0, 1, 2, 9, 33, 255, 2**31 - 1, 2**32 - 1, 2**40, 2**63 - 1]).astype("<u8").tobytes()
        patch = random.bytes(1) if random.random() < 0.5 else word[: random.choice([1, 4, 8])]
        data[at : at + len(patch)] = patch
    return data[: random.integers(len(data))] if random.random() < 0.1 else data


@pytest.mark.parametrize("kind", WRITERS)
def test_random_damage_never_causes_an_internal_error(kind, tmp_path):
    path, random = tmp_path / "weights", np.random.default_rng(0)
    WRITERS[kind](path)
    healthy = path.read_bytes()
    for _ in range(int(os.environ.get("DAMAGE_ROUNDS", 200))):
        path.write_bytes(damaged(healthy, random))
        for request in (Inspect(str(path)), Check(str(path)), SurveyLayers(str(path)), Diff(str(path), str(path))):
            ending = events_of(request)[-1]
            assert not isinstance(ending, Failed) or ending.finding.code not in ("internal-error", "out-of-memory")


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (b"GGUF" + struct.pack("<IQQ", 3, 2**40, 0), "past-limit"),
        (b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, 2**60), "file-truncated"),
        (b"GGUF" + struct.pack("<IQQQI", 3, 0, 1, 0, 9) + struct.pack("<IQ", 9, 1) * 40, "past-limit"),
        (b"GGUF" + struct.pack(">IQQ", 3, 0, 0), "unsupported"),
        (struct.pack("<Q", 2**30) + b'{"a": {}}', "past-limit"),
        (bytes.fromhex("80028a0a6cfc9c46f9206aa85019") + b"r\xff\xff\xff\x7f.", "bad-header"),
    ],
    ids=["tensors", "string", "nesting", "big-endian", "header", "memo"],
)
def test_an_impossible_size_in_a_header_is_refused_before_it_is_allocated(content, code, tmp_path):
    (tmp_path / "x").write_bytes(content)
    assert faults(tmp_path / "x") == [(code, "x")]


def test_a_config_nested_past_the_limit_is_refused(model):
    (model / "config.json").write_text(json.dumps({"a": json.loads("[" * 40 + "]" * 40)}))
    assert faults(model) == [("past-limit", "config.json")]
