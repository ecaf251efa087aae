"""The lengths and the worst batch, against what TRL's trainers prepare and collate."""

from itertools import combinations

import huggingface_hub as hf
import pytest
from transformers import AutoConfig, AutoModelForCausalLM

from weighbridge.engine.api.cards import card_named
from weighbridge.engine.api.requests import MAX_SEQUENCE_TOKENS, Fit
from weighbridge.engine.datasets.collation import collation_for
from weighbridge.engine.datasets.worst_batch import find_worst_batch

trl, datasets = pytest.importorskip("trl"), pytest.importorskip("datasets")
pytestmark = pytest.mark.usefixtures("fast_garbage_collection")

EXCHANGES = [("Q" * 5, " a" * 10), ("é" * 20, " b" * 70), ("Q" * 200, " c" * 60), ("Q", " ended</s>")]
TOOLS = [{"type": "function", "function": {"name": "weigh"}}]


@pytest.fixture(autouse=True)
def _no_telemetry(monkeypatch):
    """TRL would report each trainer that it builds to the Hub."""
    monkeypatch.setattr(hf.constants, "HF_HUB_DISABLE_TELEMETRY", True)


def user(text):
    return [{"role": "user", "content": text}]


def answer(text):
    return [{"role": "assistant", "content": text}]


LAYOUTS = {
    "sft text": lambda q, a: {"text": q + a},
    "sft completion": lambda q, a: {"prompt": q, "completion": a},
    "sft chat completion": lambda q, a: {"prompt": user(q), "completion": answer(a)},
    "sft tools": lambda q, a: {
        "messages": user(q) + answer(a),
        "tools": TOOLS,
        "chat_template_kwargs": {"preamble": a},
    },
    "sft sharegpt": lambda q, a: {"conversations": [{"from": "human", "value": q}, {"from": "gpt", "value": a}]},
    "sft ids": lambda q, a: {"input_ids": [5] * len(q + a), "labels": [-100] * len(q) + [5] * len(a)},
    "dpo text": lambda q, a: {"prompt": q, "chosen": a, "rejected": " no" * 9},
    "dpo chat": lambda q, a: {"prompt": user(q), "chosen": answer("no" * 9), "rejected": answer(a)},
    "dpo implicit text": lambda q, a: {"chosen": q + a, "rejected": q + " no"},
    "dpo implicit chat": lambda q, a: {"chosen": user(q) + answer(a), "rejected": user(q) + answer("no")},
}


SETTINGS = [(190, "sdpa", "A100-80GB"), (None, "sdpa", "H100"), (190, "sdpa", "B200"), (None, "eager", "H100")]
CASES = [(layout, *each) for layout in LAYOUTS for each in (SETTINGS if layout[4:] == "text" else SETTINGS[:2])]


@pytest.mark.parametrize(("layout", "limit", "attention", "card"), CASES)
def test_the_lengths_and_the_worst_batch_are_trls(
    layout, limit, attention, card, tokenizer, chat_model, write, scanned
):
    name, records = layout[:3], [LAYOUTS[layout](*exchange) for exchange in EXCHANGES]
    path = write(records)
    config_class, trainer_class = getattr(trl, f"{name.upper()}Config"), getattr(trl, f"{name.upper()}Trainer")
    config = AutoConfig.from_pretrained(chat_model)
    model, reference = (AutoModelForCausalLM.from_config(config, attn_implementation=attention) for _ in range(2))
    arguments = config_class(str(path.parent), max_length=limit, use_cpu=True, bf16=False, report_to=[])
    if card in ("H100", "B200"):  # Only on such a GPU does the config leave its default for the trainer to decide.
        arguments.pad_to_multiple_of = config_class.pad_to_multiple_of
    trainer = trainer_class(
        model=model,
        args=arguments,
        train_dataset=datasets.Dataset.from_list(records),
        processing_class=tokenizer,
        **({"ref_model": reference} if name == "dpo" else {}),
    )
    rows = list(trainer.train_dataset)
    masks = [trainer.data_collator(list(pair))["attention_mask"] for pair in combinations(rows, 2)]
    their_lengths = [int(trainer.data_collator([row])["attention_mask"].sum(1).max()) for row in rows]

    scan = scanned(path, name)
    chosen = "eager" if attention == "eager" else "auto"
    request = Fit("", limit or MAX_SEQUENCE_TOKENS, batch=2, trainer=name, attention=chosen)
    collation = collation_for(request, card_named(card, None), supports_sdpa=True)
    worst = find_worst_batch(request, path, scan, collation, lambda each: each.tokens)
    kept = scan.lengths.with_prompts_under(request.tokens)
    assert kept.longer.clip(max=request.tokens).tolist() == sorted(their_lengths, reverse=True)
    assert worst.data.dropped_examples == len(records) - len(rows)
    assert worst.request.tokens == max(mask.shape[1] for mask in masks)
    shapes = {(tuple(sorted(mask.sum(1).tolist(), reverse=True)), mask.shape[1], not mask.all()) for mask in masks}
    assert (worst.data.worst_batch_lengths, worst.request.tokens, worst.request.padded) in shapes
