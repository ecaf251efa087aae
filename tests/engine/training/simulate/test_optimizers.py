from dataclasses import replace

import pytest
import torch
import transformers

from weighbridge.engine.api.cards import card_named
from weighbridge.engine.api.optimizers import OPTIMIZERS
from weighbridge.engine.memory.peaks import track_peak
from weighbridge.engine.training.plan.planner import Planner
from weighbridge.engine.training.predict.predictor import trace_update
from weighbridge.engine.training.run import Run
from weighbridge.engine.training.step import optimizers
from weighbridge.engine.training.traces import Change

pytestmark = pytest.mark.filterwarnings("ignore:Paged optimizers are not supported")
SHAPE = (400, 256)


def trainers_optimizer(name, parameter, folder):
    """Build the optimizer that Trainer makes of this value of `optim`."""
    arguments = transformers.TrainingArguments(folder, optim=name, use_cpu=True)
    optimizer_class, options = transformers.Trainer.get_optimizer_cls_and_kwargs(arguments)
    return optimizer_class([parameter], **options)


def behaviour(optimizer):
    """Return what decides an optimizer's memory. bitsandbytes' classes only preset the arguments of a few."""
    if hasattr(optimizer, "optimizer_name"):
        return optimizer.optimizer_name, optimizer.args.optim_bits, optimizer.args.min_8bit_size, optimizer.is_paged
    return type(optimizer), {key: each for key, each in optimizer.defaults.items() if key not in ("lr", "weight_decay")}


def running_totals(changes):
    totals = [0]
    for change, allocation in changes:
        totals.append(totals[-1] + (allocation.size_bytes if change is Change.ALLOCATE else -allocation.size_bytes))
    return totals


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_is_the_one_that_trainer_builds(name, tmp_path):
    parameter = torch.nn.Parameter(torch.ones(2))
    ours = optimizers.build(name, [parameter], "cpu")
    if ours.defaults.get("foreach") is False:  # This is what torch's default of None means on a CPU.
        ours.defaults["foreach"] = None
    for trainer_name in OPTIMIZERS[name].trainer_names:
        assert behaviour(ours) == behaviour(trainers_optimizer(trainer_name, parameter, tmp_path))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_traced_optimizer_has_the_real_ones_state_and_temporaries(name, dtype, tmp_path):
    parameter = torch.nn.Parameter(torch.ones(SHAPE, dtype=dtype))
    parameter.grad = torch.ones_like(parameter)
    with track_peak(torch.device("cpu")) as reading:
        real = trainers_optimizer(OPTIMIZERS[name].trainer_names[0], parameter, tmp_path)
        real.step()
        reading.mark()
        real.step()
    state_bytes = sum(each.nbytes for each in real.state[parameter].values() if isinstance(each, torch.Tensor))

    run = Run("", 2, dtype="bfloat16", optimizer=name)
    on_cpu = trace_update(run, SHAPE, dtype.itemsize)
    on_gpu = trace_update(replace(run, card=card_named("4090", "linux")), SHAPE, dtype.itemsize)
    code_books_bytes = 2 * 256 * 4  # All the parameters of an 8-bit optimizer share these.
    for trace in (on_cpu, on_gpu):
        assert running_totals(trace.first)[-1] + trace.paged_bytes == pytest.approx(state_bytes, abs=code_books_bytes)
    assert (on_cpu.paged_bytes, on_gpu.paged_bytes > 0) == (0, name.startswith("paged"))
    peak_bytes = running_totals(on_cpu.first)[-1] + max(running_totals(on_cpu.later))
    assert peak_bytes == pytest.approx(reading.interval_peaks_bytes[-1], rel=0.05, abs=code_books_bytes)


@pytest.mark.parametrize(("trainer", "embedding_state_bytes"), [("plain", 2), ("transformers", 8)])
def test_a_paged_optimizers_state_is_on_the_host_with_32_bits_for_trainers_embeddings(trainer, embedding_state_bytes):
    """Only the embedding and the head are large enough to be paged. Adam has two states for each weight."""
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    planner = Planner({"model_type": "llama", "vocab_size": 4000, **sizes})
    run = Run("", 8, dtype="bfloat16", trainer=trainer, optimizer="paged-adamw-8bit", card=card_named("4090", "linux"))
    assert planner.footprint(run).host_bytes == 4000 * 64 * (embedding_state_bytes + 2)


@pytest.mark.usefixtures("fresh_traces")
def test_tracing_an_update_does_not_ask_the_gpu_whether_it_is_capturing_a_graph(monkeypatch):
    asked = []
    for name in dir(torch.optim.Optimizer):
        if name.endswith("graph_capture_health_check"):
            monkeypatch.setattr(torch.optim.Optimizer, name, asked.append)
    assert trace_update(Run("", 2, dtype="float32"), SHAPE, 4).first and not asked
