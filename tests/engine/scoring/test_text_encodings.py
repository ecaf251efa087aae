import pytest

from weighbridge.engine.api.errors import BadRequest
from weighbridge.engine.scoring.texts import read_examples

RUSSIAN = "Автомобильные весы взвешивают гружёный грузовик. Гадать наивно.\n"
CHINESE = "地磅用来称量装满货物的卡车。猜测是不明智的。\n"
JAPANESE = "台貫は荷物を積んだトラックの重さを量ります。推測するのは甘い考えです。\n"


def read(tmp_path, raw, encoding=None):
    (path := tmp_path / "a.txt").write_bytes(raw)
    examples, findings = read_examples(path, encoding)
    return "".join(examples), [finding.message for finding in findings]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (RUSSIAN, "cp1251"),
        (RUSSIAN, "koi8-r"),
        (CHINESE, "gbk"),
        (JAPANESE, "shift_jis"),
        (JAPANESE, "euc-jp"),
        ("Le pont-bascule pèse un camion chargé. Il est naïf de deviner où ça mène.", "cp1252"),
        ("He said “hello”, and that costs £5.", "cp1252"),
        pytest.param("plain words " * 50_000 + "and a café", "cp1252", id="first accent far into the file"),
    ],
)
def test_a_legacy_encoding_is_detected_and_reported(text, encoding, tmp_path):
    found, messages = read(tmp_path, text.encode(encoding))
    assert found == text
    assert ["was read as" in message for message in messages] == [True]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("text", ["Plain words, with +AGE- and ~{ in them.", f"It says: {RUSSIAN}{JAPANESE}"])
def test_unicode_is_read_without_a_finding(text, encoding, tmp_path):
    assert read(tmp_path, text.encode(encoding)) == (text, [])


def test_a_given_encoding_is_used_as_it_is(tmp_path):
    assert read(tmp_path, "Šešios žąsys".encode("cp1257"), "Windows-1257") == ("Šešios žąsys", [])
    assert read(tmp_path, RUSSIAN.encode("utf-8-sig"), "utf8") == (RUSSIAN, [])


def test_a_stray_byte_is_replaced_and_reported(tmp_path):
    text, (message,) = read(tmp_path, RUSSIAN.encode() + b"\xff" + RUSSIAN.encode(), "utf-8")
    assert (text, "not valid utf-8 in 1 place" in message) == (f"{RUSSIAN}\ufffd{RUSSIAN}", True)


@pytest.mark.parametrize(
    ("encoding", "cause"),
    [("utf-8", "a.txt is not valid utf-8"), ("klingon", "not a text encoding"), ("base64", "not a text encoding")],
)
def test_a_wrong_encoding_is_refused_with_its_cause(encoding, cause, tmp_path):
    with pytest.raises(BadRequest, match=cause):
        read(tmp_path, RUSSIAN.encode("cp1251"), encoding)
