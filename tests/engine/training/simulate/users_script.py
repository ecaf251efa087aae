"""A user's training script, as one rank of a job. It saves each case's peaks, counted from before the model exists."""

import gc
import json
import os
import sys
import threading
import warnings
from datetime import timedelta
from pathlib import Path

import datasets
import peft
import tokenizers
import torch
import transformers
import trl
from accelerate import DistributedType, FullyShardedDataParallelPlugin
from torch import distributed
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

from weighbridge.engine.memory.peaks import track_peak


def build(config, case):
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=case["dtype"])
    if case.get("lora_rank"):
        model = peft.get_peft_model(model, peft.LoraConfig(r=case["lora_rank"], target_modules="all-linear"))
    return model


def train_in_a_bare_loop(config, case, mark, _folder):
    model = build(config, case)
    if case["sharding"] == "fsdp":
        for module in (*model.get_decoder().layers, model):
            fully_shard(module)
    else:
        model = DistributedDataParallel(model)
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad])
    ids = torch.randint(config.vocab_size, (1, case["tokens"]))
    for _ in range(2):
        mark()
        for _ in range(case["accumulation"]):
            model(input_ids=ids, labels=ids, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        mark()
    with torch.no_grad():
        model.eval()(input_ids=ids, labels=ids, use_cache=False)


def with_fsdp(trainer_class):
    """accelerate chooses FSDP only on an accelerator, though the rest of its code for it runs on a CPU."""

    class Sharded(trainer_class):
        def create_accelerator_and_postprocess(self):
            super().create_accelerator_and_postprocess()
            state = self.accelerator.state
            state.distributed_type, self.is_fsdp_enabled = DistributedType.FSDP, True
            state.fsdp_plugin = FullyShardedDataParallelPlugin(
                fsdp_version=2, auto_wrap_policy="transformer_based_wrap", cpu_ram_efficient_loading=False
            )
            if state.mixed_precision != "no":
                state.fsdp_plugin.set_mixed_precision(state.mixed_precision)

    return Sharded


def train_with_a_trainer(config, case, mark, folder):
    class Marks(transformers.TrainerCallback):
        on_step_begin = on_step_end = staticmethod(lambda *_, **__: mark())

    trainer_class, arguments_class = {
        "transformers": (transformers.Trainer, transformers.TrainingArguments),
        "sft": (trl.SFTTrainer, trl.SFTConfig),
        "dpo": (trl.DPOTrainer, trl.DPOConfig),
    }[case["trainer"]]
    arguments = arguments_class(
        folder,
        use_cpu=True,
        bf16=case.get("autocast", False),
        optim="adamw_torch",
        per_device_train_batch_size=1,
        per_device_eval_batch_size=1,
        gradient_accumulation_steps=case["accumulation"],
        gradient_checkpointing=case.get("checkpointing", False),
        max_steps=2,
        eval_strategy="steps",
        eval_steps=2,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"</s>": 0, "a": 1}))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    inputs = {"processing_class": transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="</s>")}
    if case["trainer"] == "dpo":
        example = {"prompt": "a", **dict.fromkeys(("chosen", "rejected"), " a" * (case["tokens"] - 2))}
        inputs["ref_model"] = None if case.get("lora_rank") else build(config, case)
    else:
        example = dict.fromkeys(("input_ids", "labels"), [1] * case["tokens"])
        inputs["processing_class"].pad_token = "</s>"
    examples = datasets.Dataset.from_list([example] * 2 * case["accumulation"])
    inputs |= {"train_dataset": examples, "eval_dataset": examples.take(2), "callbacks": [Marks()]}
    trainer_class = with_fsdp(trainer_class) if case["sharding"] == "fsdp" else trainer_class
    trainer_class(build(config, case), args=arguments, **inputs).train()


def out_of_sight(collective):
    """Run a collective on copies, in a thread that is not measured.

    gloo allocates temporaries that NCCL does not, and may release its arguments where the profiler cannot see it.
    """

    def on_copies(tensors, options):
        result, given = (tensor.clone() for tensor in tensors)
        collective(result, given, **options)
        tensors[0].data.copy_(result)

    def call(*tensors, **options):
        names = [name for name in ("output", "output_tensor", "input", "input_tensor") if name in options]
        tensors = (*tensors, *map(options.pop, names))
        thread = threading.Thread(target=on_copies, args=(tensors, options))
        thread.start()
        thread.join()

    return call


def main(rank, folder):
    gc.freeze()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    os.environ |= {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    distributed.init_process_group("gloo", (folder / "store").as_uri(), timedelta(seconds=60), 2, int(rank))
    for name in ("all_gather_into_tensor", "all_gather_single", "reduce_scatter_tensor", "reduce_scatter_single"):
        if hasattr(distributed, name):
            setattr(distributed, name, out_of_sight(getattr(distributed, name)))
    peaks = []
    for config, case in json.loads((folder / "cases.json").read_text()):
        train = train_in_a_bare_loop if case["trainer"] == "plain" else train_with_a_trainer
        with track_peak(torch.device("cpu")) as reading:
            train(transformers.AutoConfig.for_model(**config), case, reading.mark, str(folder))
        peaks.append(reading.interval_peaks_bytes[-2:])
        gc.collect()
    (folder / f"peaks-{rank}.json").write_text(json.dumps(peaks))
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
