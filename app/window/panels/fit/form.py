"""The training step to plan."""

from collections.abc import Callable
from typing import Any, get_args

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QComboBox, QFormLayout, QLineEdit, QSizePolicy, QWidget

from weighbridge.app.present import cards
from weighbridge.app.window.widgets.basic import QuantityEdit, button, choice, row
from weighbridge.app.window.widgets.path_fields import PathEdit, choose_folder
from weighbridge.engine.api.requests import Fit, Step
from weighbridge.engine.api.results.training import Optimizer
from weighbridge.engine.util.units import DTYPES, format_size, parse_count, parse_names, parse_size


class FitForm(QWidget):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.model = PathEdit("The model", "A folder, a config or a Hub id")
        self.tokens, self.batch = QuantityEdit(parse_count, "4096"), QuantityEdit(parse_count, "1")
        self.method = choice(("LoRA", "lora"), ("QLoRA (4-bit base)", "qlora"), ("Full fine-tuning", "full"))
        self.rank, self.targets = QuantityEdit(parse_count, "16"), QLineEdit(placeholderText="all linear layers")
        self.dtype = choice(("The model's", None), *((name, name) for name in DTYPES))
        self.mixing = choice(("None", None), ("Autocast", "autocast"), ("Autocast, float32 weights", "float32"))
        self.optimizer = choice(*((name, name) for name in get_args(Optimizer)))
        self.checkpointing = QCheckBox("Gradient checkpointing")
        self.checkpointing.setChecked(True)
        self.gpus, self.sharding = QuantityEdit(parse_count, "1"), choice(("DDP", "ddp"), ("FSDP", "fsdp"))
        sizes = cards.memory_bytes().items()
        self.budget = choice(*((f"{name}, {format_size(size_bytes)}", size_bytes) for name, size_bytes in sizes))
        self.budget.setEditable(True)
        self.budget.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
        self.budget.setCurrentIndex(list(cards.memory_bytes()).index("RTX 3090"))
        self.device = choice(("An NVIDIA GPU", "cuda"), ("The engine's CPU", "cpu"))
        self._lay_out()

        self.model.editingFinished.connect(self.changed)
        self.model.picked.connect(self.changed)
        self.checkpointing.toggled.connect(self.changed)
        for field in (self.tokens, self.batch, self.rank, self.targets, self.gpus):
            field.textChanged.connect(self.changed)
        for box in (self.method, self.dtype, self.mixing, self.optimizer, self.sharding, self.budget, self.device):
            box.currentTextChanged.connect(self.changed)
            box.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.method.currentIndexChanged.connect(self._follow_method)

    def _lay_out(self) -> None:
        self._form = form = QFormLayout(self, verticalSpacing=5)
        form.setContentsMargins(0, 0, 0, 0)
        self._lora = row((self.rank, 1), (self.targets, 3), spacing=6)
        browse = button("…", lambda: choose_folder(self, "The model", self.model.pick))
        browse.setAccessibleName("Choose the model")
        rows: dict[str, Any] = {
            "Model": row((self.model, 1), browse, spacing=6),
            "Length, batch": row((self.tokens, 2), (self.batch, 1), spacing=6),
            "Training": self.method,
            "Rank, targets": self._lora,
            "Data type": self.dtype,
            "Mixed precision": self.mixing,
            "Optimizer": self.optimizer,
            "": self.checkpointing,
            "Plan for": self.device,
            "GPUs": row((self.gpus, 1), (self.sharding, 2), spacing=6),
            "Budget": self.budget,
        }
        for name, field in rows.items():
            form.addRow(name, field)
        named = {"Length": self.tokens, "Batch": self.batch, "Rank": self.rank, "Targets": self.targets}
        for name, widget in (named | {"GPUs": self.gpus, "Sharding": self.sharding}).items():
            widget.setAccessibleName(name)
        self.mixing.setToolTip("On a 4-bit base, float32 weights are what prepare_model_for_kbit_training makes.")

    def _follow_method(self) -> None:
        self._form.setRowVisible(self._lora, self.method.currentData() != "full")

    def step(self) -> Step:
        """Raises a ValueError that is fit to show."""
        if not self.model.text().strip():
            raise ValueError("Give a model first.")
        is_lora = self.method.currentData() != "full"
        return Step(
            path=self.model.text(),
            tokens=_named("Length", self.tokens.value),
            batch=_named("Batch", self.batch.value),
            dtype=self.dtype.currentData(),
            lora_rank=_named("Rank", self.rank.value) if is_lora else None,
            lora_targets=parse_names(self.targets.text()) if is_lora else (),
            four_bit=self.method.currentData() == "qlora",
            float32_weights=self.mixing.currentData() == "float32",
            autocast=self.mixing.currentData() == "autocast",
            optimizer=self.optimizer.currentData(),
            checkpointing=self.checkpointing.isChecked(),
            device="cpu" if self.device.currentData() == "cpu" else "auto",  # The engine may have no NVIDIA GPU.
        )

    def request(self) -> Fit:
        typed = self.budget.currentText()
        budget_bytes = self.budget.itemData(self.budget.findText(typed))
        if budget_bytes is None and typed.strip():
            budget_bytes = _named("Budget", lambda: parse_size(typed))
        spread = {"gpus": _named("GPUs", self.gpus.value), "sharding": self.sharding.currentData()}
        fields = vars(self.step()) | spread | {"device": self.device.currentData()}
        return Fit(**fields, budget_bytes=budget_bytes, curve=True)


def _named(name: str, read: Callable[[], int]) -> int:
    try:
        return read()
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error
