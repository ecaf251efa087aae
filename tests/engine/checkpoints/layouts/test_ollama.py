import hashlib
import json
import sys

import pytest

from support.jobs import check, failure_of, opened
from support.llamas import meta_weights, write_gguf
from weighbridge.engine.api.requests import Check


class Store:
    """An Ollama store with one model, which has weights and a template."""

    def __init__(self, root):
        self.root, self.blobs = root, root / "blobs"
        self.manifest = root / "manifests" / "example.test" / "library" / "tiny" / "latest"
        self.blobs.mkdir(parents=True)
        self.manifest.parent.mkdir(parents=True)
        self.weights = self.add(write_gguf(root.parent / "m.gguf", meta_weights())[0].read_bytes())
        self.template = self.add(b"{{ .Prompt }}")
        layers = [
            {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": blob.name.replace("-", ":")}
            for kind, blob in (("template", self.template), ("model", self.weights))
        ]
        self.manifest.write_text(json.dumps({"schemaVersion": 2, "layers": layers}))

    def add(self, data):
        (blob := self.blobs / f"sha256-{hashlib.sha256(data).hexdigest()}").write_bytes(data)
        return blob


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "models")


def verified(path):
    return [(each.code, each.file) for each in check(path, checksums=True, against_config=True).findings]


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-4] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("entry", ["weights", "blobs", "root", "manifest"])
def test_the_weights_are_verified_against_their_blob_s_name(entry, store):
    assert verified(getattr(store, entry)) == [("checksums-match", None)]
    flip_a_bit(store.weights)
    assert verified(getattr(store, entry)) == [("checksum-mismatch", store.weights.name)]


@pytest.mark.parametrize("entry", ["blobs", "manifest"])
def test_the_other_blobs_are_verified_too(entry, store):
    flip_a_bit(store.template)
    assert verified(getattr(store, entry)) == [("checksum-mismatch", store.template.name)]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows allows no colon in a name, and few links")
def test_a_blob_is_verified_under_its_older_name_and_through_a_link(store, tmp_path):
    flip_a_bit(blob := store.weights.rename(store.blobs / store.weights.name.replace("-", ":")))
    (link := tmp_path / "link.gguf").symlink_to(blob)
    assert verified(store.manifest) == [("checksum-mismatch", blob.name)]
    assert verified(link) == [("checksum-mismatch", link.name)]


@pytest.mark.parametrize("blob", ["weights", "template"])
def test_a_blob_that_the_manifest_lists_must_be_there(blob, store):
    getattr(store, blob).unlink()
    assert [(each.code, each.file) for each in check(store.manifest).findings] == [
        ("part-missing", getattr(store, blob).name)
    ]


def test_a_folder_of_several_models_opens_the_largest_and_says_so(store, tmp_path):
    larger = store.add(write_gguf(tmp_path / "larger.gguf", meta_weights(width=128))[0].read_bytes())
    assert [(each.code, each.file) for each in check(store.blobs).findings] == [("other-weights", larger.name)]
    assert opened(store.manifest).shards[0].path == store.weights


def test_an_unfinished_pull_is_not_taken_for_a_model(store):
    store.weights.rename(f"{store.weights}-partial")
    assert "did not finish" in failure_of(Check(str(store.blobs))).message


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("", "bad-json"),
        ('{"layers": 1}', "bad-json"),
        ('{"layers": [{"digest": "../../elsewhere"}]}', "bad-json"),
        ('{"layers": []}', "unsupported"),
    ],
)
def test_a_manifest_without_usable_weights_is_refused(text, code, store):
    store.manifest.write_text(text)
    assert failure_of(Check(str(store.manifest))).code == code
