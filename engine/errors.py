"""The closed set of ways in which a job fails. Each has a stable code and a remedy."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

from .findings import Finding


class WeighbridgeError(Exception):
    code: ClassVar[str]
    remedy = "Download or copy the file again."

    def __init__(
        self, message: str, *, file: Path | str | None = None, tensor: str | None = None, remedy: str | None = None
    ) -> None:
        super().__init__(message)
        self.file = file.name if isinstance(file, Path) else file
        self.tensor = tensor
        self.remedy = remedy or self.remedy

    @property
    def finding(self) -> Finding:
        return Finding("error", self.code, self.file, str(self), self.remedy, self.tensor)


class CannotOpen(WeighbridgeError):
    code = "cannot-open"
    remedy = "Check the path, and that you may read it."


class WrongMagic(WeighbridgeError):
    code = "wrong-magic"


class LfsPointer(WrongMagic):
    code = "lfs-pointer"
    remedy = "Run `git lfs pull` in the folder, or open the model by its Hub id."


class HtmlPage(WrongMagic):
    code = "html-page"
    remedy = "Download the file itself, not the page that shows it. A gated model needs `hf auth login` first."


class PartMissing(WeighbridgeError):
    code = "part-missing"


class PartTruncated(WeighbridgeError):
    code = "file-truncated"


class WrongTensorSize(WeighbridgeError):
    code = "wrong-tensor-size"
    remedy = "Download the file again. If it is the same, export it again from the source."


class BadHeader(WeighbridgeError):
    code = "bad-header"


class BadJson(WeighbridgeError):
    code = "bad-json"
    remedy = "Correct the file, or download it again."


class Unsupported(WeighbridgeError):
    code = "unsupported"
    remedy = "Open a Hugging Face model or a PEFT adapter, saved as safetensors or with torch.save."


class DownloadFailed(WeighbridgeError):
    code = "download-failed"
    remedy = "Check the connection and try again. Files that finished are kept."


class CannotWrite(WeighbridgeError):
    code = "cannot-write"
    remedy = "Choose a folder that you may write to and that has room."


class TargetExists(WeighbridgeError):
    code = "target-exists"
    remedy = "Choose another folder, or pass --force to replace it."


class BadRequest(WeighbridgeError):
    code = "bad-request"


class OutOfMemory(WeighbridgeError):
    code = "out-of-memory"
    remedy = "Free some memory, or choose another device or a smaller size."


class MissingPackage(WeighbridgeError):
    code = "missing-package"


class WorkerDied(WeighbridgeError):
    code = "worker-died"
    remedy = "Try again: the next job gets a fresh engine."


class InternalError(WeighbridgeError):
    code = "internal-error"
    remedy = "This is a fault in Weighbridge. Please report it, with this message."


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn the system's complaints about `path` into `CannotOpen`."""
    try:
        yield
    except OSError as error:
        raise CannotOpen(f"{path} cannot be read: {error.strerror or error}.", file=path) from error
