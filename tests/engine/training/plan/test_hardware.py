import platform
from types import SimpleNamespace

import pytest
import torch

from weighbridge.engine.api.cards import card_named
from weighbridge.engine.api.errors import BadRequest
from weighbridge.engine.api.requests import Fit
from weighbridge.engine.training.plan.hardware import card_for
from weighbridge.engine.training.run import Run

SYSTEMS = {
    "linux": ("Linux", "6.8.0-48-generic"),
    "windows": ("Windows", "11"),
    "wsl": ("Linux", "5.15.153.1-microsoft-standard-WSL2"),
    "macos": ("Darwin", "24.1.0"),
}
T4 = SimpleNamespace(name="Tesla T4", major=7, minor=5, multi_processor_count=40)
LAPTOP = SimpleNamespace(name="NVIDIA GeForce RTX 4090 Laptop GPU", major=8, minor=9, multi_processor_count=76)


@pytest.fixture(autouse=True)
def engine(monkeypatch):
    """Return a function that gives the engine a system and GPUs. It starts on Linux, with none."""

    def set_up(system, *gpus):
        def properties(device):
            return gpus[device if isinstance(device, int) else torch.device(device).index]

        monkeypatch.setattr(platform, "system", lambda: SYSTEMS[system][0])
        monkeypatch.setattr(platform, "release", lambda: SYSTEMS[system][1])
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: system == "macos")
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(gpus))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gpus))
        monkeypatch.setattr(torch.cuda, "get_device_properties", properties)
        monkeypatch.setattr(torch.version, "hip", "7.0" if gpus and hasattr(gpus[0], "gcnArchName") else None)

    set_up("linux")
    return set_up


def chosen(**options):
    return card_for(Fit("", 64, **options))


def budget_of(**options):
    return Run.of(Fit("", 64, **options), {}, chosen(**options)).budget_bytes


def test_an_engine_without_a_gpu_plans_for_its_cpu_unless_a_gpu_is_asked_for():
    assert chosen() is chosen(budget_bytes=8 << 30) is None
    for options in ({"device": "cuda"}, {"device": " GPU "}, {"device": "cuda:1"}, {"gpus": 2}, {"platform": "linux"}):
        card = chosen(**options)
        assert (card.name, card.platform, card.usable_bytes) == ("NVIDIA GPU", "linux", None)


def test_a_budget_makes_a_custom_card():
    assert budget_of(card="T4") == 14912 << 20
    assert budget_of(card="T4", budget_bytes=10 << 30) == budget_of(device="cuda", budget_bytes=10 << 30) == 10 << 30


@pytest.mark.parametrize("system", SYSTEMS)
def test_only_a_desktop_card_follows_the_engines_system(engine, system):
    engine(system)
    assert {chosen(card=name).platform for name in ("4090", "A6000")} == {"linux" if system == "macos" else system}
    assert {chosen(card=name).platform for name in ("H100", "T4", "MI300X")} == {"linux"}
    assert chosen(card="4090", platform="linux").platform == "linux"
    assert chosen(card="Apple 64GB").platform == "macos"


def test_wsl_has_the_kernels_of_linux_and_the_memory_of_windows():
    linux, wsl, windows = (chosen(card="4080", platform=each) for each in ("linux", "wsl", "windows"))
    assert wsl.abilities == linux.abilities != windows.abilities
    assert (wsl.usable_bytes, wsl.context_bytes) == (windows.usable_bytes, windows.context_bytes)


@pytest.mark.parametrize(
    ("options", "message", "remedy"),
    [
        ({"card": "Apple 64GB", "platform": "windows"}, "Apple 64GB under Windows", "Plan for macOS"),
        ({"card": "H100", "platform": "macos"}, "H100 under macOS", "Plan for Linux"),
        ({"card": "H100", "device": "mps"}, "H100 under macOS", "Plan for Linux"),
        ({"card": "MI300X", "platform": "windows"}, "MI300X under Windows", "Plan for Linux"),
        ({"card": "Apple 64GB", "gpus": 2}, "2 GPUs cannot be planned for on Apple 64GB", "one device"),
        ({"device": "cpu", "gpus": 2}, "2 GPUs cannot be planned for on the CPU", "one device"),
    ],
)
def test_impossible_hardware_is_refused(options, message, remedy):
    with pytest.raises(BadRequest, match=message) as raised:
        chosen(**options)
    assert remedy in raised.value.remedy


def test_macos_without_a_card_is_an_apple_gpu_as_on_a_mac(engine):
    card = chosen(platform="macos")
    assert (card.name, card.usable_bytes, card.abilities.efficient_attention) == ("Apple GPU", None, False)
    engine("macos")
    assert chosen() == card
    assert chosen(device="cuda").name == "NVIDIA GPU"


@pytest.mark.parametrize("options", [{}, {"device": "cuda"}, {"gpus": 2}, {"platform": "linux"}])
def test_the_engines_own_gpu_has_its_abilities_and_context_but_gives_no_verdict(engine, options):
    engine("linux", T4)
    card = chosen(**options)
    assert (card.name, card.context_bytes, card.context_source) == ("Tesla T4", 140.875 * 2**20, "measured")
    assert not card.abilities.bfloat16
    assert not card.abilities.flash_attention
    assert budget_of(**options) is None


def test_a_gpu_that_is_not_in_the_table_is_described_from_its_properties(engine):
    engine("windows", T4, LAPTOP)
    card, same_chip = chosen(device="cuda:1"), card_named("RTX 4080", "windows")
    assert (card.name, card.platform, card.context_source) == (LAPTOP.name, "windows", "allowed")
    assert (card.abilities, card.context_bytes) == (same_chip.abilities, same_chip.context_bytes)
    assert chosen(platform="linux").name == "NVIDIA GPU"


@pytest.mark.parametrize(("architecture", "is_fused"), [("gfx942:sramecc+:xnack-", True), ("gfx1030", False)])
def test_an_amd_gpu_is_known_by_its_architecture(engine, architecture, is_fused):
    properties = {"name": "AMD Radeon Graphics", "major": 10, "minor": 3, "multi_processor_count": 40}
    engine("linux", SimpleNamespace(**properties, gcnArchName=architecture))
    assert chosen().abilities.flash_attention is chosen().abilities.efficient_attention is is_fused
