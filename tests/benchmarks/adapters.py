"""The time to check a 7B model's adapter, and `merge` against PEFT's own."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from commands import WEIGHBRIDGE, interleaved, peak_bytes, processor
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict
from safetensors.torch import save_file
from transformers import LlamaConfig, LlamaForCausalLM

from support.jobs import check

TINY_LLAMA = {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 22, "num_key_value_heads": 4}
PEFT_MERGE = """
import sys, peft, transformers
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[2], use_kernels=False)
peft.PeftModel.from_pretrained(model, sys.argv[1]).merge_and_unload().save_pretrained(sys.argv[3])
"""


def without_values(**shapes):
    with torch.device("meta"):
        return LlamaForCausalLM(LlamaConfig(**shapes))


def write_adapter(folder, model):
    config = LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    with torch.device("meta"):
        model = get_peft_model(model, config)
    model.peft_config["default"].save_pretrained(folder)
    tensors = {name: 0.01 * torch.randn(each.shape) for name, each in get_peft_model_state_dict(model).items()}
    save_file(tensors, folder / "adapter_model.safetensors")
    return folder


def run(command):
    subprocess.run(command, check=True, capture_output=True)


def check_speed(scratch):
    folder = write_adapter(scratch / "7B", without_values())  # The config's defaults are Llama 2 7B's.
    job, command = interleaved([lambda: check(folder), lambda: run([*WEIGHBRIDGE, "check", folder])], 7)
    print(f"check on a rank-16 adapter of a 7B model: {job:.2f} s; the whole command: {command:.2f} s")


def merge_speed(scratch):
    model, base, out = without_values(**TINY_LLAMA).bfloat16().to_empty(device="cpu"), scratch / "base", scratch / "out"
    for parameter in model.parameters():
        parameter.data.normal_(0, 0.02)
    model.save_pretrained(base, max_shard_size="1GB")
    del model
    adapter = write_adapter(scratch / "adapter", without_values(**TINY_LLAMA))
    commands = (
        [*WEIGHBRIDGE, "merge", adapter, out, "--base", base],
        [sys.executable, "-c", PEFT_MERGE, adapter, base, out],
    )

    def afresh(measure, command):
        shutil.rmtree(out, ignore_errors=True)
        return measure(command)

    seconds = interleaved([lambda command=command: afresh(run, command) for command in commands], 3)
    peaks = [afresh(peak_bytes, command) / 1e6 for command in commands]
    size = sum(path.stat().st_size for path in base.iterdir()) / 1e9
    for name, own_seconds, peak in zip(("merge", "PEFT"), seconds, peaks, strict=True):
        print(f"{name} on a base of {size:.1f} GB: {own_seconds:.1f} s, {peak:,.0f} MB")
    print(f"{seconds[1] / seconds[0]:.2f}× the speed, in {peaks[0] / peaks[1]:.2f}× the memory")


if __name__ == "__main__":
    print(processor())
    with tempfile.TemporaryDirectory() as scratch:
        check_speed(Path(scratch))
        merge_speed(Path(scratch))
