from types import SimpleNamespace

import pytest

from weighbridge.engine.machine.unused_gpus import diagnose


def torch_with(cuda=None, capability=None):
    def init():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040). Please update it.")

    runtime = SimpleNamespace(
        is_available=lambda: capability is not None,
        get_device_capability=lambda _: capability,
        get_arch_list=lambda: ["sm_75", "sm_80", "sm_90a"],
        init=init,
    )
    return SimpleNamespace(__version__="2.13.0", version=SimpleNamespace(cuda=cuda), cuda=runtime)


@pytest.mark.parametrize(
    ("torch", "visible", "words"),
    [
        (torch_with(), None, "built without CUDA"),
        (torch_with("13.0"), "", "CUDA_VISIBLE_DEVICES='' hides the GPU"),
        (torch_with("13.0"), "0", "driver on your system is too old"),
        (torch_with("12.4", (12, 0)), None, "no kernels for compute capability 12"),
    ],
)
def test_each_cause_is_named(torch, visible, words, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert words in diagnose(torch, ["NVIDIA H100"]).message


def test_the_installers_build_says_which_python_can_use_the_gpu(monkeypatch):
    monkeypatch.setattr("sys.frozen", True, raising=False)
    finding = diagnose(torch_with(), ["NVIDIA H100"])
    assert "installer is built without CUDA" in finding.message
    assert "a CUDA build of torch" in finding.remedy and "--engine" in finding.remedy


def test_a_gpu_in_use_or_none_at_all_is_no_finding_but_one_without_a_driver_is(tmp_path):
    assert diagnose(torch_with("13.0", (8, 9)), ["NVIDIA L4"]) is diagnose(torch_with(), [], tmp_path) is None
    (card := tmp_path / "0000:01:00.0").mkdir()
    (card / "vendor").write_text("0x10de\n")
    (card / "class").write_text("0x030200\n")
    assert "driver is not responding" in diagnose(torch_with(), [], tmp_path).message
