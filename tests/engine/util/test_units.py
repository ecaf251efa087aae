import pytest

from weighbridge.engine.util.units import format_size, parse_count, parse_dtype, parse_size


@pytest.mark.parametrize(
    ("text", "size_bytes"),
    [
        ("24GiB", 25_769_803_776),
        ("24 GB", 24_000_000_000),
        ("1.5g", 1_610_612_736),
        (" 512\N{NO-BREAK SPACE}mib ", 536_870_912),
        ("1,500 MB", 1_500_000_000),
        ("4096", 4096),
    ],
)
def test_sizes_are_read_as_people_type_them(text, size_bytes):
    assert parse_size(text) == size_bytes


@pytest.mark.parametrize("text", ["", "GB", "-1g", "0", "24", "1,5 GB", "0,500g", "24 parsecs", "nan", "9" * 30])
def test_a_size_that_is_ambiguous_or_absurd_is_refused(text):
    with pytest.raises(ValueError, match="not a size"):
        parse_size(text)


@pytest.mark.parametrize(("text", "count"), [("16k", 16384), ("4,096", 4096), ("4_096", 4096), ("1.5K", 1536)])
def test_counts_are_read_as_people_type_them(text, count):
    assert parse_count(text) == count


@pytest.mark.parametrize("text", ["0", "1.5", "4.096", "many", "-4"])
def test_a_count_must_be_whole_and_positive(text):
    with pytest.raises(ValueError, match="not a whole number"):
        parse_count(text)


def test_dtypes_are_read_by_their_usual_names():
    assert [parse_dtype(name) for name in ("BF16", "torch.float16", "fp32")] == ["bfloat16", "float16", "float32"]


def test_sizes_are_shown_to_three_figures():
    assert [format_size(n) for n in (0, 1536, 60 << 20, 140 << 30)] == ["0 B", "1.50 KiB", "60.0 MiB", "140 GiB"]
