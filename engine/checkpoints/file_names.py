"""The standard names of a checkpoint's files. A name with `*` in it is a glob pattern."""

MODEL_CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
META_PARAMS = "params.json"
VOCABULARY_FILES = ("tokenizer.json", "*.model", "*.tiktoken", "vocab.*", "tekken.json")
TOKENIZER_FILES = (
    *VOCABULARY_FILES,
    "tokenizer*.json",
    "merges.txt",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.*",
    "*.spm",
    "bpe.codes",
    "vocab-*.json",
    "byte_maps.json",
    "prophetnet.tokenizer",
    "normalizer.json",
)
# The small files that are copied and downloaded along with the weights.
COMPANION_FILES = (
    *TOKENIZER_FILES,
    "generation_config.json",
    "*processor_config.json",
    "quantize_config.json",
    "quant_config.json",
    "hf_quant_config.json",
    "*.py",
    "LICENSE*",
)
# The usual names of weights that a training script saves beside an adapter.
EXTRA_WEIGHT_FILES = ("non_lora*", "*projector*", "*trainable*")

# The weights files that PEFT, transformers, diffusers and MLX look for, in the order in which they look.
ADAPTER_NAMES = ("adapter_model.safetensors", "adapter_model.bin")
STANDARD_NAMES = (
    *ADAPTER_NAMES,
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "diffusion_pytorch_model.safetensors.index.json",
    "diffusion_pytorch_model.safetensors",
    "diffusion_pytorch_model.bin.index.json",
    "diffusion_pytorch_model.bin",
    "pytorch_lora_weights.safetensors",
    "adapters.safetensors",
)
