"""Reads PyTorch's pickles without running code: nothing that a file names is imported or called."""

import io
import pickle
import pickletools
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import BadHeader, ShardTruncated, WrongTensorSize
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints import limits
from weighbridge.engine.checkpoints.dtypes import BY_NAME, DType
from weighbridge.engine.checkpoints.stored import FileContents, StoredTensor, are_valid_sizes
from weighbridge.engine.util.units import abbreviated_list, format_shape

from .pickled_values import Placeholder, Storage, TypeName, View, WrapperTensor, placeholder_class, tensors_in

_STORAGE_DTYPES = {
    "DoubleStorage": "float64",
    "FloatStorage": "float32",
    "HalfStorage": "float16",
    "BFloat16Storage": "bfloat16",
    "LongStorage": "int64",
    "IntStorage": "int32",
    "ShortStorage": "int16",
    "CharStorage": "int8",
    "ByteStorage": "uint8",
    "UntypedStorage": "uint8",
    "BoolStorage": "bool",
    "ComplexFloatStorage": "complex64",
    "ComplexDoubleStorage": "complex128",
}


def _rebuild_tensor(storage: Storage, offset: int, shape: Any, strides: Any, *rest: Any) -> View:
    # Version 3 counts its storage in bytes and gives the dtype after `requires_grad` and the hooks.
    kind = rest[2] if len(rest) > 2 and isinstance(rest[2], TypeName) else storage.type
    if not (
        isinstance(storage, Storage)
        and are_valid_sizes(shape)
        and are_valid_sizes(strides)
        and are_valid_sizes([offset])
    ):
        raise ValueError("a tensor's storage, shape or strides are malformed")
    if len(shape) != len(strides):
        raise ValueError("a tensor's shape and strides differ in length")
    return View(storage, kind, offset, tuple(shape), tuple(strides))


def _rebuild_subclass(rebuild: Any, kind: Any, arguments: Any, state: object) -> object:
    if getattr(rebuild, "class_name", None) == "_rebuild_wrapper_subclass":
        return WrapperTensor(getattr(kind, "class_name", ""), arguments[2], state)
    return rebuild(*arguments)


_FUNCTIONS: dict[str, Callable[..., object]] = {
    "torch._utils._rebuild_tensor": _rebuild_tensor,
    "torch._utils._rebuild_tensor_v2": _rebuild_tensor,
    "torch._utils._rebuild_tensor_v3": _rebuild_tensor,
    "torch._utils._rebuild_parameter": lambda data, *_: data,
    "torch._utils._rebuild_parameter_with_state": lambda data, *_: data,
    "torch._tensor._rebuild_from_type_v2": _rebuild_subclass,
    "torch.Size": tuple,
    "collections.OrderedDict": OrderedDict,
}
_HARMLESS = {"torch.Tensor", "torch.device", "_codecs.encode", "__builtin__.set", "builtins.set"}


def _validated_length(path: Path, data: bytes) -> int:
    """Return the length in bytes of the first pickle in `data`, after checking its opcodes.

    This comes before unpickling, because Python's unpickler allocates whatever a length or a memo index asks for.
    """
    stream = io.BytesIO(data)
    try:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
            if opcode.name.endswith("PUT") and not 0 <= int(argument or 0) <= count:
                raise BadHeader(
                    f"The list of tensors in {path.name} is damaged: a reference is out of range.", file=path
                )
    except (ValueError, OverflowError) as error:
        if stream.tell() == len(data):
            raise ShardTruncated(f"{path.name} is cut short inside its list of tensors.", file=path) from error
        raise BadHeader(f"The list of tensors in {path.name} is damaged: {error}.", file=path) from error
    return stream.tell()


def read_next_pickle(path: Path, file: IO[bytes], size_bytes: int) -> bytes:
    """Return the bytes of the pickle at the file's position, and move the position past it."""
    start = file.tell()
    for max_bytes in (1 << 20, limits.MAX_HEADER_BYTES):
        data = file.read(min(max_bytes, size_bytes - start))
        try:
            return data[: file.seek(start + _validated_length(path, data)) - start]
        except ShardTruncated:
            if start + len(data) >= size_bytes:
                raise
            file.seek(start)
    raise limits.limit_error(path, limits.MAX_HEADER_BYTES, "bytes of header")


class SafeUnpickler(pickle.Unpickler):
    """Unpickles `data` into `value`, with descriptions in place of tensors and placeholders for unknown objects."""

    def __init__(self, path: Path, data: bytes) -> None:
        super().__init__(io.BytesIO(data[: _validated_length(path, data)]), encoding="utf-8", errors="replace")
        self.unknown_globals: set[str] = set()
        self.storage_dtypes: dict[str, DType] = {}
        try:
            self.value = self.load()
        except Exception as error:  # A damaged pickle can raise nearly anything.
            raise BadHeader(f"The list of tensors in {path.name} is damaged: {error}.", file=path) from error

    def find_class(self, module: str, name: str) -> object:
        qualified = f"{module}.{name}"
        if qualified in _FUNCTIONS:
            return partial(_FUNCTIONS[qualified])
        if module.partition(".")[0] == "torch" and (name in _STORAGE_DTYPES or name in BY_NAME):
            return TypeName(_STORAGE_DTYPES.get(name, name))
        if qualified not in _HARMLESS:
            self.unknown_globals.add(qualified)
        if name == "getattr":  # This is how a pickle names a nested class.
            return lambda _, inner, *__: placeholder_class(inner)
        return placeholder_class(name)

    def persistent_load(self, pid: Any) -> object:
        if pid[0] != "storage":
            return Placeholder()
        if not isinstance(pid[1], TypeName):
            raise ValueError(
                f"it uses an unknown kind of storage, from {abbreviated_list(sorted(self.unknown_globals))}"
            )
        self.storage_dtypes[str(pid[2])] = BY_NAME[pid[1].name]
        return Storage(str(pid[2]), pid[1])


class TorchFile(NamedTuple):
    """What `torch.save` wrote: the unpickled object, and the range of bytes that each storage occupies in the file."""

    path: Path
    pickle: SafeUnpickler
    extents: dict[str, range]

    def contents(self) -> FileContents:
        """List the plain tensors, each with the dotted path to it as its name."""
        views = ((keys, view) for keys, view in tensors_in(self.pickle.value) if isinstance(view, View))
        tensors = tuple(self.locate(".".join(keys) or "tensor", view) for keys, view in views)
        limits.require_at_most(self.path, len(tensors), limits.MAX_TENSORS, "tensors")
        return FileContents(tensors, self.code_warnings())

    def code_warnings(self, expected: tuple[str, ...] = ()) -> tuple[Finding, ...]:
        """Return a warning if unpickling would run code, other than that whose name starts with one of `expected`."""
        if not (names := sorted(name for name in self.pickle.unknown_globals if not name.startswith(expected))):
            return ()
        message = (
            f"Besides tensors, {self.path.name} refers to Python code that unpickling would run: "
            f"{abbreviated_list(names)}. Weighbridge ran none of it, and does not list tensors inside such objects."
        )
        remedy = "Load the file only if you trust its source. It is safer to save just the weights, as safetensors."
        return (Finding("warning", Code.PICKLE_RUNS_CODE, self.path.name, message, remedy),)

    def locate(self, name: str, view: View) -> StoredTensor:
        """Find a view's place in the file, and check that it fits inside its storage."""
        dtype = BY_NAME[view.type.name]
        extent = self.extents.get(view.storage.key, range(0))
        tensor = StoredTensor(name, dtype, view.shape, extent.start + view.offset * dtype.bits // 8, view.strides)
        if tensor.elements and tensor.offset_bytes + tensor.span_bytes > extent.stop:
            raise WrongTensorSize(
                f"In {self.path.name}, {name} is {dtype.name} {format_shape(view.shape)}, which needs "
                f"{tensor.offset_bytes + tensor.span_bytes - extent.start:,} bytes, but its storage has "
                f"{extent.stop - extent.start:,}.",
                file=self.path,
                tensor=name,
            )
        limits.require_at_most(
            self.path,
            tensor.size_bytes - tensor.span_bytes,
            limits.MAX_BROADCAST_BYTES,
            "bytes added by expanding a view",
        )
        return replace(tensor, strides=None) if view.is_row_major else tensor
