"""Benchmarks whole training steps, stock and after `patch`, side by side. Run it with `make bench`."""

import argparse
import logging
import statistics
import tempfile
import time
from dataclasses import dataclass
from importlib.util import find_spec

import torch
import transformers
from transformers.models.llama import modeling_llama

from support.jobs import result_of
from support.models import as_peft, checkpointed
from support.steps import LLAMA_8B
from weighbridge.engine.api.requests import Fit
from weighbridge.engine.kernels import patch
from weighbridge.engine.memory import devices
from weighbridge.engine.memory.peaks import track_peak
from weighbridge.engine.training.measure.random_data import tokenizer_for

LAYERS, HIDDEN, INTERMEDIATE, WORDS = 2, 1024, 3584, 1000
_MIB = 2**20


@dataclass(frozen=True)
class Bench:
    """Builds the models and their inputs. `shrink` divides the number of tokens and the models' widths."""

    device: torch.device
    dtype: torch.dtype
    shrink: int
    rounds: int

    def model(self, kind="llama", hidden=HIDDEN, intermediate=INTERMEDIATE, **settings):
        """Return a model with random weights, LoRA of rank 16 on all its linear layers, and checkpointing."""
        shapes = {"hidden_size": hidden // self.shrink, "intermediate_size": intermediate // self.shrink}
        heads = {"num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": hidden // self.shrink // 8}
        fixed = {"num_hidden_layers": LAYERS, "vocab_size": WORDS, "use_cache": False}
        config = transformers.AutoConfig.for_model(kind, **shapes | heads | fixed | settings)
        torch.manual_seed(0)
        with self.device:
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=self.dtype)
        return checkpointed(as_peft(model, r=16)).train()

    def ids(self, tokens):
        return torch.randint(3, WORDS, (1, tokens // self.shrink), device=self.device)

    def peak_bytes(self, call):
        with track_peak(self.device) as reading:
            call()
        return reading.peak_bytes

    def step_bytes(self, model, tokens):
        ids = self.ids(tokens)
        step(model, ids[:, :8])  # The first step tests the modules, and on a GPU allocates cuBLAS's workspace.
        return self.peak_bytes(lambda: step(model, ids))

    def trainer_settings(self, folder):
        quiet = {"report_to": "none", "save_strategy": "no", "logging_strategy": "no", "disable_tqdm": True}
        batches = {"per_device_train_batch_size": 1, "per_device_eval_batch_size": 1, "max_steps": 1}
        return {"output_dir": folder, "use_cpu": self.device.type == "cpu", "bf16": False} | quiet | batches


def step(model, ids):
    model(input_ids=ids, labels=ids).loss.backward()
    model.zero_grad()


def _vectors_per_token(bench, model, lengths):
    """Return the growth of a step's peak between two lengths, in hidden vectors a token, less the saved inputs."""
    short, long = (bench.step_bytes(model, tokens) for tokens in lengths)
    added_bytes = (lengths[1] - lengths[0]) // bench.shrink * model.config.hidden_size * bench.dtype.itemsize
    return f"{(long - short) / added_bytes - LAYERS:.1f}"


def _token_costs(bench, make):
    """The tiled model needs longer sequences, at which its chunks' fixed memory no longer decides where its peak is."""
    tiled_lengths = (4096, 8192) if bench.device.type == "cpu" else (65536, 131072)
    return _vectors_per_token(bench, make(), (512, 1024)), _vectors_per_token(bench, patch(make()), tiled_lengths)


def token(bench):
    yield "Cost of one more token, in hidden vectors", *_token_costs(bench, bench.model), "≤ 9"


def experts(bench):
    width = INTERMEDIATE // 8 // bench.shrink // 8 * 8  # A grouped product needs rows of a multiple of 16 bytes.
    routing = {"num_experts": 16, "num_experts_per_tok": 8, "moe_intermediate_size": width}
    costs = _token_costs(bench, lambda: bench.model("qwen3_moe", **routing))
    yield "The same for Qwen3-MoE, 8 of 16 experts", *costs, "≤ 12"


def window(bench):
    settings = {"sliding_window": 512 // bench.shrink, "layer_types": ["sliding_attention", "full_attention"]}
    models = (prepare(bench.model("gemma3_text", 256, 896, **settings)) for prepare in (lambda each: each, patch))
    growths = (bench.step_bytes(model, 16384) / bench.step_bytes(model, 4096) for model in models)
    yield "Memory for 4× the tokens, Gemma 3 with a sliding window", *(f"{each:.1f}×" for each in growths), "≤ 4.2×"


def _compare(title, stock_bytes, tiled_bytes, ratio, target):
    return title, f"{stock_bytes / _MIB:,.0f} MiB", f"{tiled_bytes / _MIB:,.0f} MiB, {ratio}", target


def evaluation(bench):
    def peak_bytes(model):
        with tempfile.TemporaryDirectory() as folder:
            trainer = transformers.Trainer(model, transformers.TrainingArguments(**bench.trainer_settings(folder)))
            trainer.remove_callback(transformers.PrinterCallback)
            return bench.peak_bytes(lambda: trainer.evaluate([{"input_ids": ids, "labels": ids}]))

    ids = bench.ids(2048 if bench.device.type == "cpu" else 8192)[0].tolist()
    stock, tiled = peak_bytes(bench.model(vocab_size=64_000)), peak_bytes(patch(bench.model(vocab_size=64_000)))
    yield _compare("Trainer's loss-only evaluation, 64,000 words", stock, tiled, f"{stock / tiled:.1f}× less", "≥ 5×")


def sft(bench):
    import datasets
    import trl

    def peak_bytes(model):
        with tempfile.TemporaryDirectory() as folder:
            config = trl.SFTConfig(**bench.trainer_settings(folder), max_length=None)
            trainer = trl.SFTTrainer(model, config, train_dataset=data, processing_class=tokenizer_for(model))
            trainer.remove_callback(transformers.PrinterCallback)
            return bench.peak_bytes(trainer.train)

    datasets.disable_progress_bars()
    data = datasets.Dataset.from_dict({"input_ids": bench.ids(16384).tolist()})
    tiled, stock = peak_bytes(patch(bench.model())), peak_bytes(bench.model())
    yield _compare("Peak under SFTTrainer, 16,384 tokens", stock, tiled, f"{tiled / stock:.2f}×", "≤ 0.45×")


def _with_liger(model):
    """Apply Liger's patch. It replaces the rotary embedding for every Llama, so that is limited to this one's steps."""
    from liger_kernel.transformers import apply_liger_kernel_to_llama

    stock_rotary = modeling_llama.apply_rotary_pos_emb
    apply_liger_kernel_to_llama(model=model.get_base_model())
    own_rotary, modeling_llama.apply_rotary_pos_emb = modeling_llama.apply_rotary_pos_emb, stock_rotary

    def run(ids):
        modeling_llama.apply_rotary_pos_emb = own_rotary
        try:
            step(model, ids)
        finally:
            modeling_llama.apply_rotary_pos_emb = stock_rotary

    return run


def speed(bench):
    """On a GPU the model has Llama 3 8B's widths and vocabulary, and Liger's patch joins in. It has no CPU kernels."""
    is_gpu = bench.device.type == "cuda"
    shapes = {"hidden": 4096, "intermediate": 14336, "vocab_size": 128256 // bench.shrink} if is_gpu else {}
    ids, stock, tiled = bench.ids(16384 if is_gpu else 4096), bench.model(**shapes), patch(bench.model(**shapes))
    entrants = {"tiled": lambda ids: step(tiled, ids), "stock": lambda ids: step(stock, ids)}
    if is_gpu and find_spec("liger_kernel"):
        entrants["Liger"] = _with_liger(bench.model(**shapes))

    def seconds(run):
        devices.synchronize(bench.device)
        start = time.perf_counter()
        run(ids)
        devices.synchronize(bench.device)
        return time.perf_counter() - start

    for run in entrants.values():
        run(ids if is_gpu else ids[:, :8])
    peaks = {name: bench.peak_bytes(lambda run=run: run(ids)) for name, run in entrants.items()}
    rounds = [[seconds(run) for run in entrants.values()] for _ in range(bench.rounds)]
    times = dict(zip(entrants, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    for peer in list(entrants)[1:]:
        ratios = f"{times[peer] / times['tiled']:.2f}× the speed, {peaks['tiled'] / peaks[peer]:.2f}× the memory"
        figures = f"{times[peer]:.3g} s, {peaks[peer] / _MIB:,.0f} MiB"
        yield f"A step of {ids.numel():,} tokens, against {peer}", figures, ratios, "≥ 1.4×" * (peer == "stock")


def longest(bench):
    """These are plans, made from the config alone."""
    import bitsandbytes  # noqa: F401

    with tempfile.TemporaryDirectory() as folder:
        transformers.LlamaConfig(**LLAMA_8B).save_pretrained(folder)
        for card, target in (("RTX 4090", 131_072), ("H100", 600_000))[: 2 if bench.shrink == 1 else 1]:
            settings = {"dtype": "bfloat16", "lora_rank": 32, "four_bit": True, "offload": True, "card": card}
            plan = result_of(Fit(folder, 8192, **settings))
            lengths = (f"{each.longest_tokens:,}" for each in (plan.stock, plan.tiled))
            yield f"Longest Llama 3.1 8B QLoRA sequence, planned for an {card}", *lengths, f"≥ {target:,}"


CASES = {case.__name__: case for case in (speed, token, experts, window, evaluation, sft, longest)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"Among {', '.join(CASES)}. By default, all.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--dtype", choices=("bfloat16", "float32"), default="bfloat16")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--shrink", type=int, default=1, help="Divide the tokens and the widths by this, 16 at most.")
    options = parser.parse_args()
    bench = Bench(torch.device(options.device), getattr(torch, options.dtype), options.shrink, options.rounds)
    transformers.logging.set_verbosity_error()
    logging.getLogger("weighbridge").setLevel(logging.ERROR)
    print(f"{devices.choose(options.device).name}, {torch.get_num_threads()} threads, {options.dtype}")
    print("\n| Work | Peer | After `patch` | Target |\n|---|--:|--:|--:|")
    for name in options.cases or CASES:
        try:
            for row in CASES[name](bench):
                print(f"| {' | '.join(row)} |", flush=True)
        except ImportError as error:
            print(f"| {name} | Skipped: {error.name} is not installed | | |")


if __name__ == "__main__":
    main()
