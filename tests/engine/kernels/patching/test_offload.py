import weakref

import pytest
import torch
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

from support.models import as_peft, checkpointed, lm_batch, lm_step, padded, step_bytes, tiny_lm
from weighbridge.engine.kernels import patch
from weighbridge.engine.kernels.ops import host_copy
from weighbridge.engine.kernels.patching import offload


def wrapped_by_torch(model):
    layers = model.get_decoder().layers
    for index, layer in enumerate(layers):
        layers[index] = checkpoint_wrapper(layer)
    return model


CHECKPOINTING = {
    "default": checkpointed,
    "reentrant": lambda model: checkpointed(model, True),
    "torch": wrapped_by_torch,
}


@pytest.mark.parametrize("kind", CHECKPOINTING)
def test_a_layers_input_is_freed_after_forward_and_the_step_is_the_same(kind, device, monkeypatch):
    monkeypatch.setattr(host_copy, "_BLOCK_BYTES", 1024)
    batch, inputs = padded(lm_batch(device=device)) | {"use_cache": False}, []
    model = CHECKPOINTING[kind](patch(as_peft(tiny_lm()), mlp_chunk_tokens=5, offload=True)).to(device)
    with (
        model.get_decoder()
        .layers[0]
        .register_forward_hook(lambda _layer, _args, output: inputs.append(weakref.ref(output.untyped_storage())))
    ):
        loss = model(**batch).loss
    assert loss.requires_grad and inputs[0]() is None
    expected = lm_step(as_peft(tiny_lm()).to(device), batch)
    torch.testing.assert_close([*lm_step(model, batch).values()], [*expected.values()])


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_the_gpus_memory_no_longer_grows_with_the_saved_inputs():
    layers, batch = 16, lm_batch(8192, "cuda")
    peaks = [
        step_bytes(patch(checkpointed(as_peft(tiny_lm(num_hidden_layers=layers))), offload=on).cuda(), batch)
        for on in (False, True)
    ]
    assert peaks[0] - peaks[1] >= (layers - 3) * batch["input_ids"].numel() * 32 * 4


def test_too_little_ram_is_refused_with_the_sizes_and_a_remedy(monkeypatch):
    model = patch(checkpointed(tiny_lm()), offload=True)
    monkeypatch.setattr(offload, "available_bytes", lambda: 7 << 10)
    with pytest.raises(MemoryError, match=r"needs 8.00 KiB of the host's RAM.* only 7.00 KiB is available. Shorten"):
        model(**lm_batch())  # Each of the two layers has 2 × 13 × 32 floats, which pinning rounds up to 4 KiB.


def test_without_checkpointing_it_says_that_nothing_is_offloaded(kernel_log):
    lm_step(patch(tiny_lm(), offload=True), lm_batch())
    assert "needs gradient checkpointing" in kernel_log()


@pytest.mark.parametrize(("mib", "pinned_mib"), [(0, 0), (3, 4), (64, 64), (1025, 1025), (1100, 1104)])
def test_pinning_rounds_up_only_the_last_block(mib, pinned_mib):
    assert host_copy.pinned_bytes(mib << 20) == pinned_mib << 20


def test_the_summary_says_where_offloading_saves_nothing(device, kernel_log):
    lm_step(patch(checkpointed(tiny_lm()), offload=True).to(device), lm_batch(device=device))
    assert ("saves nothing" in kernel_log()) == (torch.device(device).type != "cuda")
