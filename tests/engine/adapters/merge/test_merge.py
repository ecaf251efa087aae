import json

import pytest
import torch
import transformers
from safetensors.torch import load_file
from tokenizers import Tokenizer, models
from transformers import AutoTokenizer, BitsAndBytesConfig, GenerationConfig, PreTrainedTokenizerFast

from support.adapters import HEALTHY, load_model, logits_of, model_class, peft_logits
from support.every_type import small_model
from support.jobs import check, failure_of, listed, result_of
from support.models import VOCABULARY
from weighbridge.engine.api.requests import Merge
from weighbridge.engine.checkpoints import values


def merge_request(adapter, out, **options):
    return Merge(str(adapter.path), str(out), str(options.pop("base", adapter.base)), **options)


def assert_gives_pefts_logits(adapter, out):
    model, loading_info = model_class(out).from_pretrained(out, dtype=torch.float32, output_loading_info=True)
    assert not loading_info["missing_keys"]
    torch.testing.assert_close(logits_of(model), adapter.logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_adapter_passes_and_merges_to_pefts_logits(name, factory, tmp_path, monkeypatch):
    monkeypatch.setattr(values, "BLOCK_ELEMENTS", 350)  # Blocks that end in the middle of a tensor, and of an expert.
    adapter = factory.adapter(**HEALTHY[name])
    for report in (check(adapter.path), check(adapter.path, base=str(adapter.base))):
        assert [each for each in report.findings if each.severity != "note"] == []
        assert report.adapter.applied_count == report.adapter.module_count == len(report.adapter.modules) > 0
    result_of(merge_request(adapter, tmp_path / "out"))
    assert_gives_pefts_logits(adapter, tmp_path / "out")


def test_the_base_keeps_its_sharding_and_its_other_bytes(plain, tmp_path):
    result_of(merge_request(plain, out := tmp_path / "out"))
    before, after = listed(plain.base), listed(out)
    assert len({tensor.file for tensor in before.values()}) > 2
    assert after == before
    for name, tensor in before.items():
        is_same = torch.equal(load_file(plain.base / tensor.file)[name], load_file(out / tensor.file)[name])
        assert is_same != any(target in name for target in ("q_proj", "v_proj", "down_proj"))


@pytest.mark.parametrize(
    ("name", "stays"), [("tied-embedding", False), ("tied-tokens", True), ("tied-kept-lora", True)]
)
def test_a_head_stays_tied_only_if_it_changes_as_the_embedding_does(name, stays, factory, tmp_path):
    result_of(merge_request(factory.adapter(**HEALTHY[name]), out := tmp_path / "out"))
    assert json.loads((out / "config.json").read_text())["tie_word_embeddings"] is stays
    assert ("lm_head.weight" in listed(out)) is not stays


@pytest.mark.parametrize("family", ["mistral", "llama"])
@pytest.mark.parametrize("tokens", [VOCABULARY + 3, VOCABULARY - 2])
@pytest.mark.parametrize(
    "settings", [{}, {"target_modules": ["embed_tokens", "lm_head"]}, {"modules_to_save": ["embed_tokens"]}]
)
def test_a_resized_vocabulary_is_merged_and_the_config_says_so(family, tokens, settings, factory, tmp_path):
    adapter = factory.adapter(family, tokens=tokens, **settings)
    result_of(merge_request(adapter, out := tmp_path / "out"))
    assert load_model(out).config.vocab_size == tokens
    assert_gives_pefts_logits(adapter, out)


def test_a_base_saved_as_a_pickle_and_without_its_prefix_can_be_merged_into(factory, tmp_path):
    adapter, base = factory.adapter("gpt2"), tmp_path / "base"
    model = load_model(adapter.base)
    model.config.save_pretrained(base)
    torch.save(model.transformer.state_dict(), base / "pytorch_model.bin")
    result_of(merge_request(adapter, tmp_path / "out", base=base))
    assert_gives_pefts_logits(adapter, tmp_path / "out")


def test_experts_adapted_one_by_one_are_merged_into_a_model_that_fuses_them(factory, tmp_path):
    adapter = factory.adapter("mixtral", target_modules=["q_proj"])
    shapes = {name: tensor.shape for name, tensor in listed(adapter.base).items() if ".experts." in name}
    factors = {
        f"base_model.model.{name.removesuffix('.weight')}.lora_{factor}.weight": 0.05 * torch.randn(shape)
        for name, (outputs, inputs) in shapes.items()
        for factor, shape in (("A", (4, inputs)), ("B", (outputs, 4)))
    }
    adapter.save(adapter.tensors | factors)
    adapter.configure(target_modules=["q_proj", "w1", "w2", "w3"])
    assert check(adapter.path, base=str(adapter.base)).findings == ()
    result_of(merge_request(adapter, out := tmp_path / "out"))
    torch.testing.assert_close(logits_of(load_model(out)), peft_logits(adapter.base, adapter.path), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("kind", "nested"), [("nf4", True), ("fp4", False)])
def test_a_four_bit_base_is_checked_by_its_logical_shapes_and_dequantised(kind, nested, plain, tmp_path, monkeypatch):
    from bitsandbytes.functional import dequantize_4bit
    from peft import PeftModel

    monkeypatch.setattr(values, "BLOCK_ELEMENTS", 350)
    settings = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type=kind, bnb_4bit_use_double_quant=nested)
    quantised = load_model(plain.base, quantization_config=settings, device_map="cpu")
    quantised.save_pretrained(base := tmp_path / plain.base.name)
    assert check(plain.path, base=str(base)).adapter.verdict == "6 of 6 modules apply to this base, at scale 2.0."
    result_of(merge_request(plain, out := tmp_path / "out", base=base))
    unpacked = load_model(plain.base)
    for name, weight in quantised.named_parameters():
        if state := getattr(weight, "quant_state", None):
            state.shape = torch.Size((1, state.shape.numel()))  # With AVX-512, bitsandbytes errs on rows under a block.
            unpacked.get_parameter(name).data.view(1, -1).copy_(dequantize_4bit(weight.data, state))
    expected = logits_of(PeftModel.from_pretrained(unpacked, plain.path))
    torch.testing.assert_close(logits_of(load_model(out)), expected, atol=1e-4, rtol=0)
    assert "quantization_config" not in json.loads((out / "config.json").read_text())


def save_tokenizer(folder, end, template):
    words = {"<unk>": 0, "<s>": 1, "</s>": 2, "<|end|>": 3}
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.WordLevel(words, "<unk>")), eos_token=end)
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)


def test_the_adapters_eos_token_and_chat_template_are_reported_and_copied(factory, tmp_path):
    base = factory.base("mistral", bos_token_id=0)
    adapter = factory.adapter(base=base)
    save_tokenizer(base, "</s>", "{{ messages }}")
    save_tokenizer(adapter.path, "<|end|>", "{{ messages }}<|end|>")
    codes = [each.code for each in check(adapter.path, base=str(base)).findings]
    assert codes == ["eos-differs", "chat-template-differs"]

    out = tmp_path / "out"
    assert result_of(merge_request(adapter, out)).findings == ()
    tokenizer = AutoTokenizer.from_pretrained(out)
    assert (tokenizer.eos_token, tokenizer.chat_template) == ("<|end|>", "{{ messages }}<|end|>")
    assert (load_model(out).config.eos_token_id, GenerationConfig.from_pretrained(out).eos_token_id) == (3, [3, 2])

    tokenizer.add_tokens(["<tool>"])
    tokenizer.save_pretrained(adapter.path)
    assert (
        "<tool>"
        in next(f for f in check(adapter.path, base=str(base)).findings if f.code == "tokenizer-differs").message
    )


def test_an_overflow_is_predicted_and_refused_and_a_wider_dtype_avoids_it(factory, tmp_path):
    adapter = factory.adapter(base=factory.base("mistral", torch.float16))
    adapter.change("1.mlp.up_proj", lambda tensor: tensor * 4000)
    assert [f.code for f in check(adapter.path, base=str(adapter.base)).findings if f.severity == "error"] == [
        "merge-overflow"
    ]
    refusal = failure_of(merge_request(adapter, tmp_path / "out"))
    assert (refusal.code, refusal.tensor) == ("merge-overflow", "model.layers.1.mlp.up_proj.weight")
    assert list(tmp_path.iterdir()) == []
    result_of(merge_request(adapter, tmp_path / "out", dtype="bfloat16"))
    assert {tensor.dtype for tensor in listed(tmp_path / "out").values()} == {"bfloat16"}


def test_a_saved_float32_module_is_cast_to_the_dtype_of_the_base(factory, tmp_path):
    adapter = factory.adapter(base=factory.base("mistral", torch.bfloat16), modules_to_save=["lm_head"])
    saved = adapter.tensors["base_model.model.lm_head.weight"]
    result_of(merge_request(adapter, out := tmp_path / "out"))
    merged = load_file(out / listed(out)["lm_head.weight"].file)["lm_head.weight"]
    assert saved.dtype == torch.float32
    torch.testing.assert_close(merged, saved.bfloat16(), atol=0, rtol=0)


def test_an_update_that_the_type_rounds_away_gets_a_warning(factory, tmp_path):
    adapter = factory.adapter(base=factory.base("mistral", torch.bfloat16))

    def is_warned(out, **options):
        findings = result_of(merge_request(adapter, tmp_path / out, **options)).findings
        return "merge-rounded-away" in [each.code for each in findings]

    assert not is_warned("healthy")
    adapter.change("lora_B", lambda tensor: tensor / 1000)
    assert is_warned("small")
    assert not is_warned("wide", dtype="float32")


@pytest.mark.parametrize(
    ("damage", "code"),
    [
        (lambda adapter: adapter.change("1.mlp.down_proj.lora_A", lambda tensor: tensor * torch.nan), "nan-values"),
        (lambda adapter: adapter.rename("model.layers", "model._orig_mod.layers"), "wrapper-prefix"),
        (lambda adapter: adapter.configure(init_lora_weights="pissa"), "needs-altered-base"),
        (lambda adapter: adapter.configure(peft_type="LOHA"), "unsupported"),
    ],
)
def test_an_adapter_with_an_error_is_refused_and_leaves_nothing(damage, code, plain, tmp_path):
    damage(plain)
    assert failure_of(merge_request(plain, tmp_path / "out")).code == code
    assert list(tmp_path.iterdir()) == [plain.path]


def test_neither_input_can_be_the_target(plain):
    for target in (plain.path, plain.base):
        assert failure_of(merge_request(plain, target, force=True)).code == "target-is-input"


def saved_base(folder, auto, family, **sizes):
    config = transformers.AutoConfig.for_model(family, vocab_size=VOCABULARY, **sizes)
    getattr(transformers, auto).from_config(config).save_pretrained(folder)
    return folder


CLASSIFIER = {"auto": "AutoModelForSequenceClassification", "task_type": "SEQ_CLS"}
ENCODER = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}


def test_a_classifier_has_as_many_labels_as_its_last_layer_has_rows(factory, tmp_path):
    base = saved_base(tmp_path / "base", "AutoModelForMaskedLM", "distilbert", hidden_dim=48, **ENCODER)
    adapter = factory.adapter(base=base, target_modules=["q_lin"], **CLASSIFIER)
    result_of(merge_request(adapter, tmp_path / "out"))
    assert_gives_pefts_logits(adapter, tmp_path / "out")


def test_a_pooler_that_neither_the_base_nor_the_adapter_has_is_refused(factory, tmp_path):
    base = saved_base(tmp_path / "base", "AutoModelForMaskedLM", "bert", intermediate_size=48, **ENCODER)
    adapter = factory.adapter(base=base, target_modules=["query"], **CLASSIFIER)
    assert "bert.pooler.dense.weight" in failure_of(merge_request(adapter, tmp_path / "out")).message


def test_barts_bias_grows_with_its_vocabulary(factory, tmp_path):
    sizes = {"decoder_layers": 1, "decoder_attention_heads": 4, "encoder_ffn_dim": 48, "decoder_ffn_dim": 48}
    base = saved_base(tmp_path / "base", "AutoModelForSeq2SeqLM", "bart", **sizes, **ENCODER)
    adapter = factory.adapter(base=base, target_modules=["q_proj"], tokens=VOCABULARY + 3)
    result_of(merge_request(adapter, tmp_path / "out"))
    assert_gives_pefts_logits(adapter, tmp_path / "out")


def test_untying_the_head_also_stores_the_bias_that_was_tied(factory, tmp_path):
    base = saved_base(tmp_path / "base", "AutoModelForMaskedLM", "bert", intermediate_size=48, **ENCODER)
    adapter = factory.adapter(base=base, target_modules=["decoder"])
    result_of(merge_request(adapter, tmp_path / "out"))
    assert_gives_pefts_logits(adapter, tmp_path / "out")


def test_a_linear_layer_that_is_stored_transposed_is_refused(factory, tmp_path):
    small_model("ergo").save_pretrained(base := tmp_path / "base")
    adapter = factory.adapter(base=base, target_modules=["shared_experts.up_proj"])
    assert failure_of(merge_request(adapter, tmp_path / "out")).code == "unsupported"
