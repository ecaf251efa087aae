import pytest

from support.jobs import check, failure_of
from weighbridge.engine.api.requests import Check
from weighbridge.engine.sources import hub_download


@pytest.fixture
def asked(monkeypatch, sample):
    """Replace the download with a stub, and return the list of addresses that it is given."""
    calls = []

    def download(address, want):
        calls.append((address.repo_id, address.revision, address.subpath))
        yield None
        return sample / "model", None

    monkeypatch.setattr(hub_download, "download", download)
    return calls


@pytest.mark.parametrize(
    "form", ["{}/", '"{}"', " '{}' ", "{}\n", "file://{}", "~/mön modèle", "mön modèle", "{}/x/..", r"mön\ modèle"]
)
def test_a_path_opens_as_people_type_or_paste_it(form, model, monkeypatch):
    folder = model.rename(model.with_name("mön modèle"))
    (folder / "x").mkdir()
    monkeypatch.setenv("HOME", str(folder.parent))
    monkeypatch.chdir(folder.parent)
    report = check(form.format(folder))
    assert (report.path, report.tensor_count, report.findings) == (str(folder), 75, ())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("org/name-1.5B", ("org/name-1.5B", None, "")),
        ("gpt2", ("gpt2", None, "")),
        ("hf://org/name", ("org/name", None, "")),
        ("hf://org/name@main", ("org/name", "main", "")),
        ("hf://gpt2@v1", ("gpt2", "v1", "")),
        ("org/name@refs/pr/1", ("org/name", "refs/pr/1", "")),
        ("hf://org/name/q4/a.gguf", ("org/name", None, "q4/a.gguf")),
        ("hf://org/name/tree/v2", ("org/name", "v2", "")),
        ("hf://models/org/name@refs/pr/1/unet", ("org/name", "refs/pr/1", "unet")),
        ("hf://org/name@refs%2Fpr%2F1", ("org/name", "refs/pr/1", "")),
        ("https://huggingface.co/org/name/tree/refs/pr/1", ("org/name", "refs/pr/1", "")),
        ("https://huggingface.co/org/name/blob/refs%2Fpr%2F1/a.gguf", ("org/name", "refs/pr/1", "a.gguf")),
        ("https://huggingface.co/org/name/discussions/7/files", ("org/name", "refs/pr/7", "")),
        ("https://huggingface.co/org/name/commit/0abc", ("org/name", "0abc", "")),
        ("https://huggingface.co/org/name/", ("org/name", None, "")),
        ("https://huggingface.co/org/name/tree/v2?x=1", ("org/name", "v2", "")),
        ("https://huggingface.co/org/name/blob/main/q4/a%20b.gguf", ("org/name", "main", "q4/a b.gguf")),
    ],
)
def test_hub_ids_and_links_go_to_the_hub(text, expected, asked):
    assert check(text).name == expected[0]
    assert asked == [expected]


@pytest.mark.parametrize("text", ["runs/fnial", "./gone", "/no/such", "a/b/c", "model.safetensors", "", "x " * 500])
def test_a_mistyped_path_is_not_sent_to_the_hub(text, asked, tmp_path, monkeypatch):
    (tmp_path / "runs").mkdir()
    monkeypatch.chdir(tmp_path)
    assert failure_of(Check(text)).code == "cannot-open"
    assert not asked
