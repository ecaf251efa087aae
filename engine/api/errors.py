"""The closed set of ways in which a job fails. Each has a stable code and a remedy."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

from .codes import Code
from .findings import Finding


class WeighbridgeError(Exception):
    code: ClassVar[Code]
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
    code = Code.CANNOT_OPEN
    remedy = "Check the path, and that you may read it."


class WrongMagic(WeighbridgeError):
    code = Code.WRONG_MAGIC


class LfsPointer(WrongMagic):
    code = Code.LFS_POINTER
    remedy = "Run `git lfs pull` in the folder, or open the model by its Hub id."


class HtmlPage(WrongMagic):
    code = Code.HTML_PAGE
    remedy = "Download the file itself, not the page that shows it. A gated model needs `hf auth login` first."


class PartMissing(WeighbridgeError):
    code = Code.PART_MISSING


class PartTruncated(WeighbridgeError):
    code = Code.FILE_TRUNCATED


class WrongTensorSize(WeighbridgeError):
    code = Code.WRONG_TENSOR_SIZE
    remedy = "Download the file again. If it is the same, export it again from the source."


class BadHeader(WeighbridgeError):
    code = Code.BAD_HEADER


class BadJson(WeighbridgeError):
    code = Code.BAD_JSON
    remedy = "Correct the file, or download it again."


class PartsDisagree(WeighbridgeError):
    code = Code.PARTS_DISAGREE
    remedy = "Download or copy the whole set again, from one source, into an empty folder."


class ByteSplit(WeighbridgeError):
    code = Code.BYTE_SPLIT


class SplitsConcatenated(WeighbridgeError):
    code = Code.SPLITS_CONCATENATED
    remedy = "Get the splits again and keep them apart, or merge them with `llama-gguf-split --merge`."


class NotLlama(WeighbridgeError):
    code = Code.NOT_LLAMA
    remedy = "Open it with the program that it was made for."


class PastLimit(WeighbridgeError):
    code = Code.PAST_LIMIT
    remedy = "No real model comes near this, so the file is most likely damaged. Download it again."


class Unsupported(WeighbridgeError):
    code = Code.UNSUPPORTED
    remedy = "Get the model as safetensors or GGUF."


class DownloadFailed(WeighbridgeError):
    code = Code.DOWNLOAD_FAILED
    remedy = "Check the connection and try again. Files that finished are kept."


class CannotWrite(WeighbridgeError):
    code = Code.CANNOT_WRITE
    remedy = "Choose a folder that you may write to and that has room."


class TargetExists(WeighbridgeError):
    code = Code.TARGET_EXISTS
    remedy = "Choose another folder, or have it replaced: --force on the command line."


class TargetIsInput(WeighbridgeError):
    code = Code.TARGET_IS_INPUT
    remedy = "Choose a new folder."


class Overflow(WeighbridgeError):
    code = Code.OVERFLOW
    remedy = "Choose bfloat16 or float32 for the output."


class MergeOverflow(Overflow):
    code = Code.MERGE_OVERFLOW


class VerifyFailed(WeighbridgeError):
    code = Code.VERIFY_FAILED
    remedy = "Nothing was kept. Try another disk; if it happens there too, please report it."


class Refused(WeighbridgeError):
    """A job that will not go on, because of what a check found."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message, file=finding.file, tensor=finding.tensor, remedy=finding.remedy)
        self._finding = finding

    @property
    def finding(self) -> Finding:
        return self._finding


class BadRequest(WeighbridgeError):
    code = Code.BAD_REQUEST


class OutOfMemory(WeighbridgeError):
    code = Code.OUT_OF_MEMORY
    remedy = "Free some memory, or choose another device or a smaller size."


class MissingPackage(WeighbridgeError):
    code = Code.MISSING_PACKAGE


class WorkerDied(WeighbridgeError):
    code = Code.WORKER_DIED
    remedy = "Try again: the next job gets a fresh engine."
    KILLED = "The engine was killed, most likely by the system because memory ran out."

    @classmethod
    def ran_out_of_memory(cls, finding: Finding) -> bool:
        return finding.code == cls.code and finding.message.startswith(cls.KILLED)


class EngineUnavailable(WeighbridgeError):
    code = Code.ENGINE_UNAVAILABLE


class ConnectionLost(WeighbridgeError):
    code = Code.CONNECTION_LOST
    remedy = "Press Reconnect, in the status bar, or run the job again. The engine there stops by itself."


class SystemFailure(WeighbridgeError):
    code = Code.SYSTEM_ERROR
    remedy = "The operating system reported this. Check the permissions, the disk and the limits, and try again."


class InternalError(WeighbridgeError):
    code = Code.INTERNAL_ERROR
    remedy = "This is a fault in Weighbridge. Please report it, with this message."


def refuse_errors(findings: Iterable[Finding]) -> list[Finding]:
    """The same findings, if none is an error."""
    found = list(findings)
    if error := next((finding for finding in found if finding.severity == "error"), None):
        raise Refused(error)
    return found


def from_os_error(error: OSError) -> WeighbridgeError:
    """Describe an error of the operating system that nothing nearer to its cause has handled."""
    if isinstance(error, FileNotFoundError) and not error.filename:
        try:
            Path.cwd()
        except OSError:
            return CannotOpen("The current folder no longer exists.", remedy="Change to a folder that does.")
    file = Path(error.filename) if isinstance(error.filename, str | Path) else None
    message = f"{f'{file}: ' if file else ''}{str(error.strerror or error).rstrip('.')}."
    if error.errno == errno.ENOMEM:
        return OutOfMemory(message, file=file)
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS):
        return CannotWrite(message, file=file, remedy="Free some room, or use a disk that can be written.")
    return SystemFailure(message, file=file)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn the system's complaints about `path` into `CannotOpen`."""
    try:
        yield
    except OSError as error:
        raise CannotOpen(f"{path} cannot be read: {error.strerror or error}.", file=path) from error
