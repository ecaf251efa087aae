import pytest

from weighbridge.app.state import dropped_text


@pytest.mark.parametrize(
    "line", ["/runs/my run", "~/model", "'./a b'", r"C:\Users\me\model", "org/model", "file:///runs/OutOfMemory.log"]
)
def test_a_path_or_a_hub_id_is_something_to_open(line):
    assert dropped_text.paths_in(f" {line}\r\n\r\n") == [line]
    assert not dropped_text.is_failure(line)


@pytest.mark.parametrize(
    "text", ["RuntimeError: CUDA out of memory.", "step 4\nKilled", "slurmstepd: error: Detected 1 oom_kill event"]
)
def test_the_end_of_a_dead_run_is_a_failure(text):
    assert dropped_text.is_failure(text) and not dropped_text.paths_in(text)


def test_of_links_only_a_models_page_on_the_hub_is_opened():
    links = ["https://huggingface.co/org/model", "hf.co/datasets/org/data", "https://example.org/model.gguf"]
    assert [link for link in links if not dropped_text.refusal_of_link(link)] == links[:1]
