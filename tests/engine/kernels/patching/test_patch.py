import copy
import inspect
import pickle
from types import MethodType

import pytest
import torch
from torch import nn

from support.losses import torch_losses
from support.models import FAMILIES, as_peft, lm_batch, lm_step, padded, tiny_lm
from weighbridge.engine.kernels import patch, unpatch

CHUNKS = {"mlp_chunk_tokens": 5, "loss_chunk_tokens": 7}


def assert_same_step_with_both_kernels(patched, stock, kernel_log, device="cpu"):
    batch = lm_batch(device=device)
    torch.testing.assert_close(lm_step(patched.to(device), batch), lm_step(stock.to(device), batch))
    assert "MLP tiling is on" in kernel_log() and "The loss is fused" in kernel_log()
    assert "not" not in kernel_log().replace("logits are not computed", "") and "were needed" not in kernel_log()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("order", ["no peft", "patch, then peft", "peft, then patch"])
def test_loss_and_gradients_match_the_unpatched_model(family, order, device, kernel_log):
    wrap = (lambda model: model) if order == "no peft" else as_peft
    patched = (
        wrap(patch(tiny_lm(family), **CHUNKS))
        if order == "patch, then peft"
        else patch(wrap(tiny_lm(family)), **CHUNKS)
    )
    assert_same_step_with_both_kernels(patched, wrap(tiny_lm(family)), kernel_log, device)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize("reentrant", [False, True])
def test_the_step_is_the_same_under_gradient_checkpointing(family, reentrant, kernel_log):
    patched = patch(tiny_lm(family), **CHUNKS)
    patched.gradient_checkpointing_enable({"use_reentrant": reentrant})
    assert_same_step_with_both_kernels(patched, tiny_lm(family), kernel_log)


@pytest.mark.parametrize("family", ["mistral", "phi"])
@pytest.mark.parametrize("head", [{"target_modules": ["q_proj", "lm_head"]}, {"modules_to_save": ["lm_head"]}], ids=str)
def test_a_head_with_lora_or_in_modules_to_save_is_fused(family, head, kernel_log):
    assert_same_step_with_both_kernels(
        patch(as_peft(tiny_lm(family), **head), **CHUNKS), as_peft(tiny_lm(family), **head), kernel_log
    )


def test_float16_under_grad_scaler_keeps_gradients_that_would_underflow(device):
    batch, errors = lm_batch(device=device), []
    exact = lm_step(tiny_lm().to(device), batch)
    for model in (patch(tiny_lm(), **CHUNKS).to(device), tiny_lm().to(device)):
        scaler = torch.amp.GradScaler(device, init_scale=2.0**34)
        with torch.autocast(device, torch.float16):
            loss = model(**batch).loss
        scaler.scale(loss * 2.0**-24).backward()
        scaler.unscale_(torch.optim.SGD(model.parameters()))
        errors.append(sum((p.grad * 2**24 - exact[name]).square().sum() for name, p in model.named_parameters()).sqrt())
    assert errors[0] <= 1.5 * errors[1]


@pytest.mark.parametrize("training", [True, False])
def test_label_smoothing_applies_in_training_and_in_evaluation(training):
    batch, options = lm_batch(), {"label_smoothing": 0.2, "smoothing": "fairseq"}
    expected, _ = torch_losses(tiny_lm()(**batch).logits[:, :-1], batch["labels"][:, 1:], **options)
    torch.testing.assert_close(patch(tiny_lm(), **options).train(training)(**batch).loss, expected)


def test_evaluation_generation_and_saving_are_as_before(tmp_path):
    stock, patched, batch = tiny_lm().eval(), patch(tiny_lm(), **CHUNKS).eval(), lm_batch()
    with torch.no_grad():
        torch.testing.assert_close(*(model(**batch, use_cache=False).to_tuple() for model in (patched, stock)))
    assert torch.equal(*(model.generate(batch["input_ids"], max_new_tokens=6) for model in (patched, stock)))
    assert list(inspect.signature(patched.forward).parameters) == list(inspect.signature(stock.forward).parameters)
    for name, model in (("stock", stock), ("patched", patched)):
        model.save_pretrained(tmp_path / name)
    for path in (tmp_path / "stock").iterdir():
        assert (tmp_path / "patched" / path.name).read_bytes() == path.read_bytes()


def test_logits_that_are_read_in_training_are_real(kernel_log):
    def step_with_a_z_loss(model):
        output = model(**lm_batch())
        (output.loss + output.logits[:, 1:].logsumexp(-1).square().mean()).backward()
        return [parameter.grad for parameter in model.parameters()]

    torch.testing.assert_close(step_with_a_z_loss(patch(tiny_lm("gemma2"))), step_with_a_z_loss(tiny_lm("gemma2")))
    assert "logits were needed" in kernel_log()


def test_logits_are_those_of_the_adapters_that_were_active():
    model = patch(as_peft(tiny_lm("mistral"), target_modules=["q_proj", "lm_head"]))
    with model.disable_adapter():
        output = model(**lm_batch())
    torch.testing.assert_close(output.logits.tensor(), tiny_lm("mistral")(**lm_batch()).logits)


def test_the_hand_written_kernel_runs_under_a_device_map(kernel_log):
    from accelerate import dispatch_model

    patched = patch(dispatch_model(tiny_lm("mistral"), {"": "cpu"}, force_hooks=True), **CHUNKS)
    assert_same_step_with_both_kernels(patched, tiny_lm("mistral"), kernel_log)
    assert "by the fused kernel" in kernel_log()


def test_a_data_parallel_replica_returns_only_what_can_be_gathered():
    output = patch(tiny_lm())._replicate_for_data_parallel()(**lm_batch(), use_cache=False)
    torch.testing.assert_close(dict(output), {"loss": tiny_lm()(**lm_batch()).loss})


def test_the_patch_survives_accelerate_and_inference_mode(kernel_log):
    from accelerate.utils import convert_outputs_to_fp32, extract_model_from_parallel

    model = patch(tiny_lm("phi3"), **CHUNKS)
    with torch.inference_mode():
        model(lm_batch()["input_ids"])
    model._original_forward = model.forward  # As `Accelerator.prepare` wraps it.
    model.forward = MethodType(convert_outputs_to_fp32(model.forward.__func__), model)
    assert_same_step_with_both_kernels(extract_model_from_parallel(model, False), tiny_lm("phi3"), kernel_log)


def test_smoothing_that_is_bypassed_is_reported(kernel_log):
    patch(tiny_lm(), label_smoothing=0.1)(lm_batch()["input_ids"])
    assert "label_smoothing given to patch is not applied" in kernel_log()


@pytest.mark.parametrize("fused", [False, True])
def test_skipped_logits_cannot_be_read_from_a_changed_head(fused):
    model = patch(tiny_lm())
    output = model(**lm_batch())
    output.loss.backward()
    torch.optim.AdamW(model.parameters(), fused=fused).step()
    with pytest.raises(RuntimeError, match=r"before optimizer\.step"):
        output.logits.argmax(-1)


def hook_the_head(model):
    model.lm_head.register_forward_hook(lambda _module, _inputs, output: output * 2)


def set_a_loss(model):
    model.loss_function = lambda logits, **_: logits.square().mean()


@pytest.mark.parametrize(("change", "reason"), [(hook_the_head, "has hooks"), (set_a_loss, "of its own")])
def test_a_loss_that_cannot_be_fused_is_left_alone_with_a_reason(change, reason, kernel_log):
    stock, patched = tiny_lm(), patch(tiny_lm())
    change(stock), change(patched)
    torch.testing.assert_close(lm_step(patched, lm_batch()), lm_step(stock, lm_batch()))
    assert reason in kernel_log()


@pytest.mark.slow
@pytest.mark.parametrize("compiled", ["model", "layers"])
def test_a_compiled_model_gives_the_same_step(compiled):
    patched, batch = patch(as_peft(tiny_lm()), **CHUNKS), padded(lm_batch())
    for module in [patched] if compiled == "model" else patched.get_decoder().layers:
        module.compile(backend="aot_eager")
    torch.testing.assert_close(lm_step(patched, batch), lm_step(as_peft(tiny_lm()), batch))


def test_unpatch_restores_the_model_and_leaves_a_copy_patched():
    model = tiny_lm()
    before = [set(vars(module)) for module in model.modules()]
    twin = copy.deepcopy(patch(patch(model)))
    assert [set(vars(module)) for module in unpatch(model).modules()] == before
    assert [isinstance(each(**lm_batch()).logits, torch.Tensor) for each in (model, twin)] == [True, False]


def test_a_module_that_is_not_a_causal_lm_is_refused_with_the_remedy():
    with pytest.raises(TypeError, match="use tile_mlp"):
        patch(nn.Linear(2, 2))


def test_a_second_derivative_is_refused_rather_than_taken_as_zero():
    model = patch(tiny_lm("mistral").requires_grad_(False))
    weight = model.lm_head.weight.requires_grad_()
    with pytest.raises(RuntimeError, match="create_graph=True"):
        torch.autograd.grad(model(**lm_batch()).loss, weight, create_graph=True)


def test_a_copy_follows_its_own_changes():
    model = patch(tiny_lm(), **CHUNKS)
    for each in map(as_peft, (copy.deepcopy(model), model)):
        lm_step(each, lm_batch())
        assert "forward" in vars(each.get_decoder().layers[0].self_attn.q_proj)


def test_an_unpickled_model_can_be_patched_again(kernel_log):
    patched = patch(pickle.loads(pickle.dumps(patch(tiny_lm()))), **CHUNKS)
    assert_same_step_with_both_kernels(patched, tiny_lm(), kernel_log)
    assert "by the fused kernel" in kernel_log()


@pytest.mark.parametrize("family", ["llama", "qwen3_moe"])
def test_generation_in_training_mode_runs_the_stock_modules(family, caplog):
    caplog.set_level("DEBUG", "weighbridge")
    patched, stock = (as_peft(tiny_lm(family, output_router_logits=False)) for _ in range(2))
    models, ids = (patch(patched), stock), lm_batch()["input_ids"]
    assert torch.equal(*(model.train().generate(input_ids=ids, max_new_tokens=3) for model in models))
    assert "Tiling 2 tokens" not in caplog.text  # Each step after the prompt has a token for each of two rows.
    caplog.clear()
    with torch.no_grad():  # As in the first pass of a reentrant checkpoint, which has to match the second.
        models[0](ids)
    assert "Tiling" in caplog.text
