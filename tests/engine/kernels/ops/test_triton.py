"""Triton decides between its interpreter and a GPU when it is imported, so its cases run in a process of their own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

triton = pytest.importorskip("triton")


def test_the_kernels_match_the_references(device):
    cases = Path(__file__).with_name("triton_cases.py")
    environment = os.environ | {"TRITON_INTERPRET": str(int(device == "cpu"))}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:pytest-qt", cases]
    finished = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stdout


def compiled(kernel, capability, types, constants, **options):
    from triton.backends.compiler import GPUTarget

    signature = dict(zip(kernel.arg_names, [*types, *["constexpr"] * len(constants)], strict=True))
    source = triton.compiler.ASTSource(kernel, signature, constants)
    return triton.compile(source, GPUTarget("cuda", capability, 32), options).asm


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize(
    ("pointer", "kind", "capped"), [("*bf16", "silu", False), ("*fp16", "tanh", True), ("*fp32", "none", False)]
)
def test_the_kernels_compile_with_64_bit_offsets(capability, pointer, kind, capped):
    from weighbridge.engine.kernels.ops import triton_ops

    gate = {"KIND": kind, "BLOCK": triton_ops.GATE_BLOCK}
    loss = {"CLASSES": 152064, "CAPPED": capped, "WITH_GRAD": True, "BLOCK": triton_ops.LOSS_BLOCK}
    loss_types = [pointer, pointer, "*i64", "*fp32", "*fp32", "i32", "fp32", "fp32"]
    for built in (
        compiled(triton_ops.gate_forward_kernel, capability, [pointer, pointer, "i32"], gate),
        compiled(triton_ops.gate_backward_kernel, capability, [pointer, pointer, pointer, "i32"], gate),
        compiled(triton_ops.cross_entropy_kernel, capability, loss_types, loss, num_warps=triton_ops.LOSS_WARPS),
    ):
        assert built["cubin"] and f".target sm_{capability}" in built["ptx"]
        products = [line for line in built["ttir"].splitlines() if "arith.muli" in line]
        assert products and all(": i64" in line for line in products)
