import json

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import LlamaConfig, PreTrainedTokenizerFast

from support.jobs import returned
from weighbridge.engine.datasets.scanning import scan

TEMPLATE = (
    "{{ bos_token }}{% if tools %}{{ tools | tojson }}{% endif %}{{ preamble }}"
    "{% for turn in messages %}{% if turn.role == 'robot' %}{{ raise_exception('No robots') }}{% endif %}"
    "[{{ turn.role }}]{{ turn.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)


@pytest.fixture(scope="session")
def tokenizer():
    """One token for each byte, and BOS before a text."""
    pieces = ["<pad>", "<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    inner = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, []))
    inner.pre_tokenizer, inner.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    inner.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    tokens = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}
    return PreTrainedTokenizerFast(tokenizer_object=inner, chat_template=TEMPLATE, **tokens)


@pytest.fixture(scope="session")
def chat_model(tokenizer, tmp_path_factory):
    """A folder with a tokenizer and the config of a model with grouped heads, and no weights."""
    folder = tmp_path_factory.mktemp("models") / "chat"
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "vocab_size": len(tokenizer)}
    heads = {"num_attention_heads": 8, "num_key_value_heads": 2}
    LlamaConfig(max_position_embeddings=8192, **sizes, **heads).save_pretrained(folder)
    return folder


@pytest.fixture
def write(tmp_path):
    """Return a function that writes bytes, text, or a list of records as JSONL."""

    def write(content, name="data.jsonl"):
        if isinstance(content, list):
            content = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in content)
        (path := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def scanned(chat_model):
    return lambda path, trainer="plain", folder=chat_model: returned(scan(path, folder, folder.name, trainer))
