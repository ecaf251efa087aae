import pytest

from weighbridge.engine.api.cards import card_like, card_named, names, names_by_group, parse_card, platforms_of

MIB, GIB = 1 << 20, 1 << 30
FIRST_RELEASE = {  # Its names, and the totals that nvidia-smi prints for them
    "RTX 3060": 12288,
    "RTX 3090": 24576,
    "RTX 4080": 16376,
    "RTX 4090": 24564,
    "RTX 5090": 32607,
    "T4": 15360,
    "L4": 23034,
    "A10G": 23028,
    "L40S": 46068,
    "RTX A6000": 49140,
    "A100 40GB": 40960,
    "A100 80GB": 81920,
    "H100": 81559,
    "H200": 143771,
    "B200": 183359,
}


@pytest.mark.parametrize("name", FIRST_RELEASE)
def test_a_released_name_parses_in_every_released_spelling(name):
    short = name.removeprefix("RTX ").removesuffix("B").removesuffix("G")
    spellings = [name.lower(), f" {name} ", name.replace(" ", ""), name.replace(" ", "_"), f"NVIDIA GeForce {name}"]
    assert {parse_card(each) for each in (*spellings, short, f"{short}g", f"rtx-{short}GB")} == {name}


@pytest.mark.parametrize(("name", "total_mib"), FIRST_RELEASE.items())
def test_cuda_sees_a_little_less_than_nvidia_smi(name, total_mib):
    assert total_mib - 1024 < card_named(name, "linux").usable_bytes / MIB < total_mib - 200


def test_every_name_of_the_table_means_itself_and_has_one_group():
    assert [parse_card(name) for name in names()] == names()
    assert [name for group in names_by_group().values() for name in group] == names()


@pytest.mark.parametrize(
    ("printed", "name"),
    [
        ("NVIDIA A100-SXM4-80GB", "A100 80GB"),
        ("NVIDIA A100-PCIE-40GB", "A100 40GB"),
        ("NVIDIA A100 80GB PCIe", "A100 80GB"),
        ("NVIDIA A800-SXM4-80GB", "A100 80GB"),
        ("NVIDIA H100 80GB HBM3", "H100"),
        ("NVIDIA H100 PCIe", "H100"),
        ("NVIDIA H100 NVL", "H100 NVL"),
        ("NVIDIA GH200 480GB", "GH200"),
        ("Tesla T4", "T4"),
        ("Tesla V100-SXM2-16GB", "V100 16GB"),
        ("Tesla V100S-PCIE-32GB", "V100 32GB"),
        ("NVIDIA GeForce RTX 4090", "RTX 4090"),
        ("NVIDIA GeForce RTX 4070 Ti SUPER", "RTX 4070 Ti Super"),
        ("NVIDIA RTX 6000 Ada Generation", "RTX 6000 Ada"),
        ("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", "RTX PRO 6000"),
        ("AMD Instinct MI300X VF", "MI300X"),
        ("AMD Instinct MI250X/MI250", "MI250X"),
        ("Radeon RX 7900 XTX", "RX 7900 XTX"),
        ("AMD Radeon AI PRO R9700", "AI PRO R9700"),
        ("7900xt", "RX 7900 XT"),
        ("4090 24 GB", "RTX 4090"),
        ("4060ti-16g", "RTX 4060 Ti 16GB"),
        ("Apple M3 Max 64GB", "Apple 64GB"),
        ("MacBook Pro M4 Pro, 48 GB", "Apple 48GB"),
        ("mac-16gb", "Apple 16GB"),
    ],
)
def test_names_parse_as_drivers_print_them_and_people_type_them(printed, name):
    assert parse_card(printed) == name


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("A100", "several amounts of memory. Say which, as in A100 40GB or A100 80GB."),
        ("NVIDIA GeForce RTX 4060 Ti", "RTX 4060 Ti 8GB or RTX 4060 Ti 16GB"),
        ("M3 Max", "several amounts of memory"),
        ("RTX 4090 48GB", "not a known card. Did you mean RTX 4090"),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", "not a known card"),
        ("6000", "RTX A6000, RTX 6000 Ada or RTX PRO 6000"),
        ("MI300Z", "Did you mean MI300X"),
        ("toaster", "give a budget"),
        ("", "not a known card"),
    ],
)
def test_an_ambiguous_or_unknown_name_gets_a_short_message(typed, hint):
    with pytest.raises(ValueError, match=hint) as raised:
        parse_card(typed)
    assert len(str(raised.value)) < 200


def test_an_rtx_4080_on_windows_leaves_what_was_free_in_the_published_runs():
    card = card_named("4080", "windows")
    assert round((card.usable_bytes - card.context_bytes) / GIB, 3) == 14.721
    assert (card.usable_source, card.context_source) == ("measured", "measured")


def test_a_figure_is_measured_only_on_the_system_where_it_was_seen():
    for card in (card_named("4080", "linux"), card_named("4080", "wsl"), card_named("4090", "windows")):
        assert (card.usable_source, card.context_source) == ("allowed", "allowed")


@pytest.mark.parametrize(
    ("name", "architecture", "multiprocessors"),
    [("T4", "sm_75", 40), ("A100 40GB", "sm_80", 108), ("4090", "sm_89", 128), ("H20", "sm_90", 78)],
)
def test_the_allowance_for_a_context_covers_the_measured_ones(name, architecture, multiprocessors):
    allowed = card_like("", architecture, multiprocessors, "linux").context_bytes
    assert 0 <= allowed - card_named(name, None).context_bytes < 100 * MIB


@pytest.mark.parametrize(("gb", "megabytes"), [(16, 11453.25), (32, 22906.50), (36, 28991.03), (64, 51539.61)])
def test_a_mac_has_the_working_set_that_llama_cpp_logs(gb, megabytes):
    assert card_named(f"Apple {gb}GB", None).usable_bytes == pytest.approx(megabytes * 1e6, abs=MIB)


@pytest.mark.parametrize("platform", [None, "linux", "windows", "wsl", "macos"])
def test_every_card_is_on_a_system_that_it_runs_on(platform):
    for name in names():
        card, possible = card_named(name, platform), platforms_of(name)
        assert card.platform == (platform if platform in possible else possible[0])
        assert 0 < card.context_bytes < card.usable_bytes / 4
