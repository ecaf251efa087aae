import csv
import gzip
import io
import json
import re
import shutil
import sys

import pytest

from weighbridge.engine.api.errors import WeighbridgeError
from weighbridge.engine.datasets import json_records
from weighbridge.engine.datasets.records import read_records

TEXTS = ['Le pont-bascule pèse un camion chargé, "très" lourd; où ça mène.', "Il est naïf de deviner.", "Fin"]
RECORDS = [{"id": str(number), "text": text} for number, text in enumerate(TEXTS)]
CHAT = [{"role": "user", "content": "How heavy?"}, {"role": "assistant", "content": "Twelve tonnes."}]
CHAT_TOKENS = len("^[user]How heavy?$[assistant]Twelve tonnes.$")


def table(rows, **options):
    writer = csv.DictWriter(text := io.StringIO(), rows[0], lineterminator="\n", **options)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


FILES = {
    "a.jsonl": "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS),
    "a.json": json.dumps(RECORDS, indent=2, ensure_ascii=False),
    "no-suffix": json.dumps(RECORDS, ensure_ascii=False),
    "a.csv": table(RECORDS),
    "titled.csv": "Our export\n" + table(RECORDS, delimiter=";").replace("text", " Text") + ";\n",
    "a.tsv": table(RECORDS, delimiter="\t"),
    "a.txt": "\n".join(TEXTS),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_a_file_from_windows_has_the_lengths_of_its_texts(name, encoding, write, scanned):
    found = scanned(write(("\n" + FILES[name]).replace("\n", "\r\n\r\n").encode(encoding), name))
    assert found.lengths.longer.tolist() == [1 + len(text.encode()) for text in TEXTS]
    assert [finding.code for finding in found.findings] == ["text-encoding"] * (encoding == "cp1252")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_encoding_is_found_when_the_first_accent_is_far_into_the_file(encoding, write):
    path = write(("plain words\n" * 30_000 + TEXTS[0]).encode(encoding), "a.txt")
    assert list(read_records(path, []))[-1].value == TEXTS[0]


def test_json_is_read_alike_wherever_a_read_ends(write, monkeypatch):
    records = [{"text": 'a "b" \\ \U0001f600', "n": -1.5e3, "flags": [True, False, None]}] * 2
    path = write(json.dumps(records, indent=1), "a.json")
    for characters in range(1, 120):
        monkeypatch.setattr(json_records, "_READ_CHARACTERS", characters)
        assert [record.value for record in read_records(path, [])] == records


def test_parquet_is_read_without_the_nulls_that_it_adds(tmp_path, scanned):
    parquet, pyarrow = pytest.importorskip("pyarrow.parquet"), pytest.importorskip("pyarrow")
    rows = [{"messages": [CHAT[0] | {"name": "Ann"}, CHAT[1]], "text": None}, {"messages": None, "text": "abc"}]
    parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "a.parquet")
    assert scanned(tmp_path / "a.parquet").lengths.longer.tolist() == [CHAT_TOKENS, 4]
    (tmp_path / "a.parquet").write_bytes((tmp_path / "a.parquet").read_bytes()[:-20])
    with pytest.raises(WeighbridgeError, match=r"a\.parquet is not a valid Parquet file"):
        scanned(tmp_path / "a.parquet")


def test_parquet_without_pyarrow_names_the_package(write, scanned, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ModuleNotFoundError) as raised:
        scanned(write(b"PAR1", "a.parquet"))
    assert raised.value.name == "pyarrow"


@pytest.mark.parametrize(
    "record",
    [
        {"messages": CHAT, "prompt": "How heavy?", "chosen": CHAT, "rejected": CHAT},
        {"messages": json.dumps(CHAT)},
        {"messages": [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in CHAT]},
        {"conversations": [{"from": "human", "value": "How heavy?"}, {"from": "gpt", "value": "Twelve tonnes."}]},
        {"prompt": CHAT[:1], "completion": "Twelve tonnes."},
        {"instruction": "How heavy?", "input": "", "output": "Twelve tonnes."},
        {"instruction": "How", "input": "much?", "output": "Twelve tonnes."},
    ],
)
def test_each_way_of_writing_a_chat_has_the_same_length(record, write, scanned):
    assert scanned(write([record])).lengths.longer.tolist() == [CHAT_TOKENS]


@pytest.mark.parametrize(
    "prompt", [{"prompt": "How heavy?"}, {"conversations": [{"from": "human", "value": "How heavy?"}]}]
)
def test_a_pair_with_single_messages_as_answers_is_a_chat(prompt, write, scanned):
    record = prompt | {"chosen": CHAT[1], "rejected": {"from": "gpt", "value": "Twelve."}}
    lengths = scanned(write([record]), "dpo").lengths
    assert (lengths.longer.tolist(), lengths.shorter.tolist()) == ([CHAT_TOKENS], [CHAT_TOKENS - len(" tonnes")])


def test_empty_records_are_skipped_with_a_note(write, scanned):
    found = scanned(write([{"text": "abc"}, {}, {"id": 1, "text": " "}, {"messages": []}, {"text": None}]))
    assert found.lengths.longer.tolist() == [4]
    assert [(each.code, each.message) for each in found.findings] == [
        ("data-skipped", "Skipped 4 empty records, starting at line 2.")
    ]


GOOD = '{"text": "ab"}\n'
BAD_FILES = [
    ("a.jsonl", GOOD + '\n{"text": "ab\n' + GOOD, "Line 3 of a.jsonl is not valid JSON"),
    ("a.jsonl", GOOD + '{"text":\n' + GOOD + GOOD, "Line 2 of a.jsonl is not valid JSON"),
    ("a.json", f"[\n{GOOD},{GOOD}", "Line 4 of a.json is not valid JSON: a comma or"),
    ("a.json", "[" * 100_000, "nested too deeply"),
    ("a.jsonl", GOOD + '{"q": "a", "a": "b"}', "Line 2 of a.jsonl has the columns 'q', 'a'.*prompt and completion"),
    ("a.csv", "q,a\n1,2", "Line 2 of a.csv has the columns 'q', 'a'"),
    ("a.csv", 'text\n"a\nb"\nc,d', "Line 4 of a.csv has 2 cells"),
    ("a.csv", 'text\nab\n"never closed\ncd', "Line 3 of a.csv is not valid CSV"),
    ("a.jsonl", '{"text": 5}', "wrong kind of value in text"),
    ("a.jsonl", '{"messages": [{"content": "a"}]}', "lacks its role"),
    ("a.jsonl", '{"messages": [{"role": "user", "content": [{"type": "image"}]}]}', "content is not text"),
    ("a.jsonl", [{"messages": CHAT}, {"messages": [{"role": "robot", "content": "a"}]}], "Line 2 .*No robots"),
    ("a.jsonl", '{"chosen": "a", "rejected": "b"}', "preference pair.*dpo"),
    ("a.jsonl", " \n", "a.jsonl has no examples"),
    ("a.jsonl.gz", gzip.compress(GOOD.encode(), mtime=0), "Line 1 of a.jsonl.gz is not text.*Unpack"),
    ("a.txt", "é".encode() + b"\n" * 200_000 + b"\xff", "Line 200001 of a.txt is not text"),
    ("a.parquet", "version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ("a.txt", "a" * 8_000_001, "Line 1 of a.txt is past the limit of 8,000,000 characters"),
    ("a.jsonl", GOOD + '{"text": "' + "a" * 8_000_000, "Line 2 of a.jsonl is past the limit"),
]


@pytest.mark.parametrize(("name", "content", "words"), BAD_FILES, ids=[words for *_, words in BAD_FILES])
def test_a_bad_file_is_refused_with_its_line_and_cause(name, content, words, write, scanned):
    with pytest.raises(WeighbridgeError) as raised:
        scanned(write(content, name))
    assert re.search(words, f"{raised.value} {raised.value.remedy}") and raised.value.file == name


def test_a_model_without_a_chat_template_takes_alpaca_but_not_chats(chat_model, tmp_path, write, scanned):
    base = shutil.copytree(chat_model, tmp_path / "base", ignore=shutil.ignore_patterns("*.jinja"))
    found = scanned(write([{"instruction": "ab", "output": "cd"}]), folder=base)
    assert found.lengths.longer.tolist() == [len("^ab\n\ncd")] and "plain text" in found.findings[0].message
    with pytest.raises(WeighbridgeError, match="the model has no chat template"):
        scanned(write([{"messages": CHAT}]), folder=base)


def test_a_template_that_drops_sharegpts_roles_is_a_warning_for_sft(chat_model, tmp_path, write, scanned):
    strict = shutil.copytree(chat_model, tmp_path / "strict")
    template = "{% for turn in messages if turn.role in ('user', 'assistant') %}{{ turn.content }}{% endfor %}"
    (strict / "chat_template.jinja").write_text(template)
    found = scanned(write([{"conversations": [{"from": "human", "value": "abc"}]}]), "sft", strict)
    assert found.lengths.longer.tolist() == [3] and [each.severity for each in found.findings] == ["warning"]
