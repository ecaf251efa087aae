"""The sweep's workload for whole decoder layers."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from weighbridge.engine.api.events import Job, Status
from weighbridge.engine.api.requests import Step
from weighbridge.engine.api.results.sweep import LAYER_LORA_RANK, SweepSetup
from weighbridge.engine.api.results.training import Footprint
from weighbridge.engine.kernels.common.chunks import auto_experts_tokens, auto_mlp_tokens
from weighbridge.engine.runtime.progress import with_single_status
from weighbridge.engine.sweep.workload import Workload
from weighbridge.engine.training.plan.hardware import own_card
from weighbridge.engine.training.plan.planner import Planner
from weighbridge.engine.training.run import Run
from weighbridge.engine.training.step import recipe
from weighbridge.engine.training.step.models import (
    ONE_AT_A_TIME,
    parsed_config,
    refuse_past_positions,
    supply_token_types,
)

from . import layer_config

_EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts")


class LayerWorkload(Workload):
    """A few checkpointed decoder layers, as transformers builds them, on one sequence of random tokens.

    They are those of the model with this `config`, or for None those of a Llama with the setup's widths.
    """

    needs_warm_up = True  # In its first pass, `patch` tries each module on a test input.

    def __init__(self, setup: SweepSetup, config: dict[str, Any] | None) -> None:
        config = config or layer_config.llama_config(setup)
        refuse_past_positions(setup.tokens, config)
        self._config, layers = layer_config.shortened(config)
        super().__init__(replace(setup, architecture=config["model_type"], layers=layers))
        rank = None if setup.trained else LAYER_LORA_RANK
        step = Step("", setup.tokens, dtype=setup.dtype, lora_rank=rank, checkpointing=True, offload=setup.offload)
        self._stock_run = Run.of(step, self._config, own_card(setup.device.id))
        self._footprints: dict[int | None, Footprint] = {}
        self._variants: dict[int | None, Any] = {}

    @property
    def auto_chunk_tokens(self) -> int:
        """Return the automatic chunk size of the experts if there are any, and otherwise that of the MLP."""
        setup, text = self.setup, self._config.get("text_config") or self._config
        experts, chosen = next(filter(None, map(text.get, _EXPERT_COUNTS)), None), text.get("num_experts_per_tok")
        if isinstance(experts, int) and isinstance(chosen, int) and experts > 1 and chosen > 0:
            return auto_experts_tokens(experts, chosen, self.device.type)
        weight_elements = setup.hidden * (setup.intermediate or 4 * setup.hidden)
        return auto_mlp_tokens(weight_elements, self.dtype, self.device.type, trained=setup.trained)

    @property
    def resident_bytes(self) -> int:
        return self._footprints[None].weights_bytes

    def prepare(self, chunks_tokens: Sequence[int]) -> Job[None]:
        """Trace the stock layers, and the tiled ones at each chunk size."""
        planner = Planner(self._config)
        for chunk_tokens in (None, *chunks_tokens):
            status = Status(f"chunk {chunk_tokens:,}, predicting" if chunk_tokens else "untiled, predicting")
            tracing = planner.in_background("Tracing", partial(planner.footprint, self._run(chunk_tokens)))
            self._footprints[chunk_tokens] = yield from with_single_status(tracing, status)

    def allocate(self) -> None:
        parsed, auto = parsed_config(self._config)
        with ONE_AT_A_TIME, self.device:
            model = auto.from_config(parsed, dtype=self.dtype)
        supply_token_types(model)
        self._model = recipe.with_lora(model, self._stock_run)
        self._ids = torch.randint(layer_config.VOCABULARY, (1, self.setup.tokens), device=self.device)
        self.leaves = recipe.trained_parameters(self._model)

    def forward(self, chunk_tokens: int | None) -> Callable[[], Tensor]:
        run = self._run(chunk_tokens)
        if chunk_tokens not in self._variants:  # Each point keeps its own patch, on modules that share the weights.
            shared = {id(tensor): tensor for tensor in (*self._model.parameters(), *self._model.buffers())}
            self._variants[chunk_tokens] = copy.deepcopy(self._model, shared)
            recipe.set_up(self._variants[chunk_tokens], run)
        model, batch = self._variants[chunk_tokens], recipe.batch_of(self._ids, run)
        return lambda: recipe.forward(model, batch, run).loss

    def predicted_bytes(self, chunk_tokens: int | None) -> int:
        return self._footprints[chunk_tokens].step_bytes

    def _run(self, chunk_tokens: int | None) -> Run:
        return replace(self._stock_run, tiled=chunk_tokens is not None, chunk_tokens=chunk_tokens)
