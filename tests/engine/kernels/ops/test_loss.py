import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from support.losses import losses_and_gradients, torch_losses
from weighbridge.engine.kernels import cross_entropy, linear_cross_entropy
from weighbridge.engine.memory.peaks import track_peak

OPTIONS = st.fixed_dictionaries(
    {
        "ignore_index": st.sampled_from([-100, 0, 1]),
        "label_smoothing": st.sampled_from([0.0, 0.1, 0.5]),
        "smoothing": st.sampled_from(["torch", "fairseq"]),
        "reduction": st.sampled_from(["mean", "sum", "none"]),
        "logit_scale": st.sampled_from([1.0, 0.3]),
        "softcap": st.sampled_from([None, 2.0]),
    }
)
USED = st.sampled_from([(True, False), (False, True), (True, True)])


def batch(options, used):
    targets = torch.randint(2, 11, (3, 7)).masked_fill(torch.rand(3, 7) < 0.3, options["ignore_index"])
    shape = targets.shape if options["reduction"] == "none" else ()
    return targets, [torch.randn(shape).double() if is_used else None for is_used in used]


@given(OPTIONS, USED)
def test_cross_entropy_matches_torch(options, used):
    (targets, upstream), logits = batch(options, used), 3 * torch.randn(11, 3, 7).double().permute(1, 2, 0)
    ours, expected = (
        losses_and_gradients(lambda z, function=function: function(z, targets, **options), [logits], upstream)
        for function in (cross_entropy, torch_losses)
    )
    torch.testing.assert_close(ours, expected)


@given(OPTIONS, USED, st.integers(1, 30))
def test_linear_cross_entropy_matches_torch(options, used, chunk_tokens):
    targets, upstream = batch(options, used)
    tensors = [torch.randn(shape).double() for shape in ((3, 7, 5), (11, 5), 11)]

    def ours(x, weight, bias):
        return linear_cross_entropy(x, weight, targets, bias=bias, chunk_tokens=chunk_tokens, **options)

    expected = losses_and_gradients(
        lambda *t: torch_losses(functional.linear(*t), targets, **options), tensors, upstream
    )
    torch.testing.assert_close(losses_and_gradients(ours, tensors, upstream), expected)


def test_fairseq_smoothing_matches_a_worked_example():
    loss, nll = cross_entropy(torch.tensor([[0.5, 0.25, 0.25]]).log(), torch.tensor([0]), -100, 0.2, "fairseq")
    assert (loss / torch.tensor(2.0).log(), nll.exp()) == pytest.approx((0.8 * 1 + 0.1 * 2 + 0.1 * 2, 2))


def test_extreme_and_masked_logits_match_torch(device):
    logits = torch.tensor([[3e4, -3e4, 0], [0, -torch.inf, 1], [-500, 0, 200]], device=device)
    targets = torch.tensor([1, 2, 0], device=device)
    ours, expected = (
        losses_and_gradients(lambda z, function=function: function(z, targets, reduction="none"), [logits])
        for function in (cross_entropy, torch_losses)
    )
    torch.testing.assert_close(ours, expected)


@pytest.mark.usefixtures("each_matmul_route")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("autocast", [False, True])
def test_the_16_bit_error_with_64_chunks_is_near_the_untiled_error(dtype, autocast, device):
    targets, scale = torch.randint(700, (1020,), device=device), (1000.0, None)
    stored = torch.float32 if autocast else dtype
    tensors = [t.to(dtype).to(device, stored) for t in (torch.randn(1020, 48), torch.randn(700, 48) / 4)]

    def run(function, tensors, enabled=autocast):
        def forward(x, weight):
            with torch.autocast(device, dtype, enabled):
                return function(x, weight, targets, label_smoothing=0.1)

        return losses_and_gradients(forward, tensors, scale)

    def stock(x, weight, targets, **options):
        return torch_losses(x @ weight.T, targets, **options)

    exact, untiled = run(stock, [t.double() for t in tensors], False), run(stock, tensors)
    ours = run(lambda *arguments, **options: linear_cross_entropy(*arguments, chunk_tokens=16, **options), tensors)
    assert [t.dtype for t in ours] == [torch.float32, torch.float32, stored, stored]
    assert ours[0].item() == pytest.approx(exact[0].item(), rel=1e-4)
    for mine, theirs, right in list(zip(ours, untiled, exact, strict=True))[2:]:
        assert (mine - right).norm() <= 1.5 * (theirs - right).norm()


def both_forms(targets, device="cpu", **options):
    x, weight, targets = (
        torch.randn(*targets.shape, 4, device=device),
        torch.randn(9, 4, device=device),
        targets.to(device),
    )
    yield lambda: losses_and_gradients(lambda z: cross_entropy(z, targets, **options), [x @ weight.T])
    yield lambda: losses_and_gradients(lambda *t: linear_cross_entropy(*t, targets, **options), [x, weight])


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("tokens", [0, 5])
def test_a_batch_of_only_padding_gives_zeros(reduction, tokens, device):
    for run in both_forms(torch.full((tokens,), -100), device, reduction=reduction, label_smoothing=0.1):
        assert not any(result.any() for result in run())


@pytest.mark.parametrize("target", [9, -1, 2**40])
def test_a_target_out_of_range_is_named(target, device):
    for run in both_forms(torch.tensor([3, -100, target]), device):
        with pytest.raises(ValueError, match=f"Target {target}, at position 2, is out of range for 9 classes"):
            run()


@pytest.mark.parametrize("options", [{"reduction": "avg"}, {"smoothing": "x"}, {"label_smoothing": 2}, {"softcap": 0}])
def test_an_invalid_option_is_named(options):
    for run in both_forms(torch.tensor([3]), **options):
        with pytest.raises(ValueError, match=next(iter(options))):
            run()


def test_nan_in_padding_stays_out_of_the_result():
    x, targets = torch.tensor([[torch.nan] * 2, [1, 2]]), torch.tensor([-100, 1])
    results = losses_and_gradients(lambda *t: linear_cross_entropy(*t, targets), [x, torch.randn(3, 2)])
    results += losses_and_gradients(lambda z: cross_entropy(z, targets), [x])
    assert all(result.isfinite().all() for result in results)


def test_a_second_backward_gives_the_same_and_the_logits_are_untouched():
    x, weight, targets = torch.randn(6, 4, requires_grad=True), torch.randn(9, 4), torch.arange(6)
    logits = x @ weight.T
    for loss, _ in (cross_entropy(logits, targets), linear_cross_entropy(x, weight, targets)):
        torch.testing.assert_close(*(torch.autograd.grad(3 * loss, x, retain_graph=True) for _ in range(2)))
    assert torch.equal(logits, x @ weight.T)


@pytest.mark.usefixtures("each_usable_matmul_route")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("trained", [False, True])
def test_the_measured_working_set_stays_within_a_budget(dtype, trained, device):
    x, weight = torch.randn(1500, 64).to(device, dtype), torch.randn(6000, 64).to(device, dtype)
    leaves, targets = [x, weight][: 1 + trained], torch.randint(6000, (1500,), device=device)
    for leaf in leaves:
        leaf.requires_grad_()
    for _ in range(2):  # On a GPU the first pass allocates cuBLAS's workspace.
        with track_peak(torch.device(device)) as reading:
            torch.autograd.grad(linear_cross_entropy(x, weight, targets, budget_bytes=12 << 20)[0], leaves)
    assert 5 << 20 < reading.peak_bytes - sum(leaf.nbytes for leaf in leaves) <= 12 << 20


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_rows_beyond_two_to_the_31_logits_match_torch():
    logits = torch.randn(16384, 152064, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    targets = torch.randint(152064, (16384,), device="cuda")
    loss, _ = cross_entropy(logits, targets, reduction="none")
    loss.sum().backward()
    expected = losses_and_gradients(lambda z: torch_losses(z, targets[-8:], reduction="none"), [logits[-8:]])
    torch.testing.assert_close([loss[-8:], logits.grad[-8:]], expected[::2])
