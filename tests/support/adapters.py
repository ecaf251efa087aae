"""Builds tiny base models, has PEFT save adapters for them, and offers ways to damage those adapters."""

import io
import json
import shutil
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from support.models import VOCABULARY, tiny_lm
from support.shrinking import tiny_model
from weighbridge.engine.runtime import helper_processes
from weighbridge.engine.writing import cleanup

WEIGHTS, CONFIG = "adapter_model.safetensors", "adapter_config.json"
IDS = torch.tensor([[5, 9, 3, 41, 7, 60, 12, 90]])
_SMALL = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
_EXPERTS = {"num_experts_per_tok": 2, "experts_implementation": "eager"}
_EXTRA_FAMILIES = {
    "mixtral": {"num_local_experts": 3, **_EXPERTS},
    "qwen2_moe": {"num_experts": 3, "moe_intermediate_size": 24, "shared_expert_intermediate_size": 16, **_EXPERTS},
    "gpt_oss": {"num_local_experts": 3, "head_dim": 8, **_EXPERTS},
    "gpt_neox": {},
}


def run_helpers_in_this_process(monkeypatch):
    """Remove staging folders in this process, to save the start-up time of the helper that does so.

    The tests of the command line and of output folders use the real process.
    """
    spawn = helper_processes.spawn

    def spawn_unless_cleanup(module, **environment):
        return _InProcessCleanup() if module == "writing.cleanup" else spawn(module, **environment)

    monkeypatch.setattr(helper_processes, "spawn", spawn_unless_cleanup)


class _InProcessCleanup:
    """Stands in for the process that removes a job's staging folder, and for that process's stdin."""

    def __init__(self):
        self.stdin, self.stdout = self, io.BytesIO(cleanup.READY)

    def write(self, line):
        self._instructions = json.loads(line)

    def flush(self):
        pass

    def close(self):
        cleanup.clean_up(**self._instructions)

    def wait(self, _timeout=None):
        return 0


def build_base(family, **changes):
    from transformers import AutoConfig, AutoModelForCausalLM, LlavaConfig, LlavaForConditionalGeneration

    torch.manual_seed(0)
    if family == "llava":
        vision = {"model_type": "clip_vision_model", "image_size": 8, "patch_size": 4, **_SMALL}
        text = tiny_lm("mistral").config.to_dict()
        return LlavaForConditionalGeneration(LlavaConfig(vision_config=vision, text_config=text, image_token_index=4))
    if family == "qwen3_5":  # A multimodal model, whose language model AutoModelForCausalLM loads by itself.
        return tiny_model(family, attn_implementation="eager")
    if family in _EXTRA_FAMILIES:
        shared = {"vocab_size": VOCABULARY, "num_key_value_heads": 2, "initializer_range": 0.1}
        config = AutoConfig.for_model(family, **_SMALL, **shared, **_EXTRA_FAMILIES[family])
    else:
        config = tiny_lm(family).config
    config.update(changes)
    return AutoModelForCausalLM.from_config(config)


def model_class(folder, auto=None):
    """Return the transformers class called `auto`, or else the one that the folder's config names."""
    import transformers

    return getattr(transformers, auto or json.loads((folder / "config.json").read_text())["architectures"][0])


def load_model(folder, auto=None, **options):
    return model_class(folder, auto).from_pretrained(folder, **{"dtype": torch.float32} | options).eval()


def logits_of(model):
    with torch.no_grad():
        return model(input_ids=IDS).logits


def peft_logits(base, adapter):
    """Load an adapter with PEFT and return its logits. Any warning from PEFT's loader fails the test."""
    from peft import PeftModel

    model = load_model(base)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        return logits_of(PeftModel.from_pretrained(model, adapter).eval())


@dataclass(frozen=True)
class SavedAdapter:
    """An adapter's folder, its base model's folder, and the logits that it gave before it was saved."""

    base: Path
    path: Path
    logits: torch.Tensor

    @property
    def tensors(self):
        """Copies, since `load_file` maps the file, and older versions of `save_file` overwrite it in place."""
        return {name: tensor.clone() for name, tensor in load_file(self.path / WEIGHTS).items()}

    @property
    def config(self):
        return json.loads((self.path / CONFIG).read_text())

    def copy(self, path):
        return SavedAdapter(self.base, shutil.copytree(self.path, path), self.logits)

    def save(self, tensors):
        save_file(
            {name: each.clone().contiguous() for name, each in tensors.items()}, self.path / WEIGHTS, {"format": "pt"}
        )

    def rename(self, old, new):
        self.save({name.replace(old, new, 1): tensor for name, tensor in self.tensors.items()})

    def drop(self, substring):
        """Remove the tensors whose names contain this substring."""
        self.save({name: tensor for name, tensor in self.tensors.items() if substring not in name})

    def change(self, substring, change):
        """Apply a function to the tensors whose names contain this substring."""
        self.save({name: change(tensor) if substring in name else tensor for name, tensor in self.tensors.items()})

    def configure(self, *absent, **fields):
        """Remove the `absent` fields from the config, and set the others."""
        config = {key: value for key, value in self.config.items() if key not in absent}
        (self.path / CONFIG).write_text(json.dumps(config | fields))


class AdapterFactory:
    """Makes tiny base models, each only once, and adapters for them, in temporary folders."""

    def __init__(self, folders):
        self._folders = folders
        self.base = cache(self._base)

    def _base(self, family, dtype=torch.float32, **changes):
        folder = self._folders.mktemp(family)
        build_base(family, **changes).to(dtype).save_pretrained(folder, max_shard_size="40KB")
        return folder

    def adapter(self, family="mistral", *, tokens=None, auto=None, trained=True, base=None, before=None, **settings):
        """Save a PEFT adapter with these LoRA settings, with noise on every trainable parameter in place of training.

        `tokens` resizes the vocabulary, `auto` names the model class, and `before` receives the untrained adapter.
        """
        from peft import LoraConfig, get_peft_model

        base, path = base or self.base(family), self._folders.mktemp("adapter")
        model = load_model(base, auto, **({"num_labels": 3} if auto else {}))
        torch.manual_seed(1)
        if tokens:
            model.resize_token_embeddings(tokens, mean_resizing=False)
        defaults = {"r": 4, "lora_alpha": 8, "target_modules": "all-linear", "fan_in_fan_out": family == "gpt2"}
        with warnings.catch_warnings(action="ignore"):
            model = get_peft_model(model, settings.get("config") or LoraConfig(**defaults | settings)).eval()
            if before:
                model.save_pretrained(before)
            with torch.no_grad():
                for name, parameter in model.named_parameters():
                    size = 0.005 if "embedding_A" in name else 0.03  # An embedding's B starts with large values.
                    parameter += size * torch.randn_like(parameter) * (parameter.requires_grad and trained)
            model.save_pretrained(path)
        return SavedAdapter(base, path, logits_of(model))


_QV = ["q_proj", "v_proj"]
_FUSED = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
HEALTHY = {
    "plain": {"task_type": "CAUSAL_LM"},
    "rslora": {"use_rslora": True},
    "patterns": {
        "rank_pattern": {"q_proj": 2, r"layers\.1\..*": 6},
        "alpha_pattern": {r"1\.mlp\.up_proj": 3, "up_proj": 20},
    },
    "some-layers": {"target_modules": _QV, "layers_to_transform": [0]},
    "regex": {"target_modules": r".*\.1\.self_attn\.[qk]_proj"},
    "excluded": {"target_modules": _QV, "exclude_modules": ["layers.1.self_attn.q_proj"]},
    "dora": {"use_dora": True},
    "orthogonal": {"init_lora_weights": "orthogonal"},
    "embedding": {"target_modules": ["embed_tokens", "lm_head", "q_proj"]},
    "embedding-dora": {"target_modules": ["embed_tokens", "q_proj"], "use_dora": True},
    "saved": {"target_modules": _QV, "modules_to_save": ["lm_head", "embed_tokens", "input_layernorm"]},
    "tokens": {"target_modules": _QV, "trainable_token_indices": [3, 41, 60]},
    "biases": {"family": "qwen2", "target_modules": _QV, "bias": "all"},
    "lora-bias": {"family": "qwen2", "target_modules": _QV, "lora_bias": True, "bias": "lora_only"},
    "tied": {"family": "llama"},
    "tied-embedding": {"family": "llama", "target_modules": ["embed_tokens", "q_proj"]},
    "tied-head": {"family": "llama", "target_modules": ["lm_head"]},
    "tied-saved": {"family": "llama", "target_modules": _QV, "modules_to_save": ["embed_tokens"]},
    "tied-both-saved": {"family": "llama", "target_modules": _QV, "modules_to_save": ["embed_tokens", "lm_head"]},
    "tied-kept": {
        "family": "llama",
        "target_modules": _QV,
        "modules_to_save": ["embed_tokens"],
        "ensure_weight_tying": True,
    },
    "tied-kept-lora": {"family": "llama", "target_modules": ["embed_tokens"], "ensure_weight_tying": True},
    "tied-tokens": {"family": "llama", "target_modules": _QV, "trainable_token_indices": [3, 41]},
    "gemma-embedding": {"family": "gemma2", "target_modules": ["embed_tokens", "q_proj"]},
    "phi3": {"family": "phi3"},
    "renamed-head": {"family": "gpt_neox", "target_modules": r".*(lm_head|embed_out|dense)"},
    "conv1d": {"family": "gpt2"},
    "conv1d-dora": {"family": "gpt2", "use_dora": True},
    "classifier": {"auto": "AutoModelForSequenceClassification", "task_type": "SEQ_CLS", "target_modules": _QV},
    "experts": {"family": "mixtral", "target_modules": [], "target_parameters": _FUSED},
    "experts-by-old-names": {"family": "mixtral", "target_modules": ["w1", "w2", "w3", "gate", "q_proj"]},
    "one-expert-parameter": {"family": "qwen2_moe", "target_modules": _QV, "target_parameters": _FUSED[:1]},
    "all-linear-with-shared-expert": {"family": "qwen2_moe"},
    "transposed-experts": {"family": "gpt_oss", "target_modules": _QV, "target_parameters": _FUSED[::-1]},
    "vision": {"family": "llava", "target_modules": [*_QV, "patch_embedding"]},
}
"""The settings of adapters that are unusual but healthy, each of which can be merged."""
