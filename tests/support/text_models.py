"""A tiny chat model with a tokenizer of whole words, and ways to spoil its folder."""

import json

import numpy as np
from safetensors.numpy import load_file, save_file

from support.jobs import opened, returned
from support.models import VOCABULARY, tiny_lm
from weighbridge.engine.checkpoints.checks.tokenizer import check_tokenizer

SPECIAL = ("<pad>", "<s>", "</s>", "<unk>", "<|turn|>", "<|done|>", "<|reserved_0|>", "<|reserved_1|>")
TEMPLATE = "{% for m in messages %}<|turn|> {{ m.role }} {{ m.content }} <|done|> {% endfor %}"
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 2104556\n"


def word_tokenizer(template=None, size=VOCABULARY, **roles):
    """The ids of `SPECIAL` come first, and then words up to `size` tokens."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = [*SPECIAL, *(f"word{number}" for number in range(len(SPECIAL), size))]
    backend = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.add_special_tokens(list(SPECIAL))
    roles = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"} | roles
    return PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=template, **roles)


def save_text_model(folder):
    """Save a Llama with its own output layer, which stops at </s>, and a tokenizer without a chat template."""
    tiny_lm(tie_word_embeddings=False).save_pretrained(folder)
    word_tokenizer().save_pretrained(folder)
    return folder


def edit_json(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def set_rows(folder, name, ids, values):
    """Set rows of a weight to `values`, or to what that function makes of the weight."""
    weights = {key: np.array(value) for key, value in load_file(folder / "model.safetensors").items()}
    weights[name][ids] = values(weights[name]) if callable(values) else values
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def tokenizer_findings(folder):
    return returned(check_tokenizer(opened(folder)))


def summary(findings):
    return [(each.severity, each.code, each.file) for each in findings]
