"""The errors with which a job can fail. Each has a stable code and a remedy, and reaches the user as a finding."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

from .codes import Code
from .findings import Finding


class WeighbridgeError(Exception):
    """An error that is shown to the user. A subclass sets its `code`, and may set a default `remedy`."""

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
    remedy = "Check the path, and that you have permission to read it."


class WrongMagic(WeighbridgeError):
    """A file does not start with the bytes of its format."""

    code = Code.WRONG_MAGIC


class LfsPointer(WrongMagic):
    """A file is a Git LFS pointer, not the weights that it points to."""

    code = Code.LFS_POINTER
    remedy = "Run `git lfs pull` in the folder, or open the model by its Hub id."


class HtmlPage(WrongMagic):
    """A file is a web page that was downloaded in place of the weights."""

    code = Code.HTML_PAGE
    remedy = "Download the file itself, not the page that shows it. A gated model needs `hf auth login` first."


class ShardMissing(WeighbridgeError):
    """A shard of the checkpoint is missing."""

    code = Code.PART_MISSING


class ShardTruncated(WeighbridgeError):
    """A shard ends before the data that its header lists."""

    code = Code.FILE_TRUNCATED


class WrongTensorSize(WeighbridgeError):
    code = Code.WRONG_TENSOR_SIZE
    remedy = "Download the file again. If that gives the same error, export the model again from its source."


class BadHeader(WeighbridgeError):
    code = Code.BAD_HEADER


class BadJson(WeighbridgeError):
    code = Code.BAD_JSON
    remedy = "Correct the file, or download it again."


class ShardsDisagree(WeighbridgeError):
    """The shards contradict each other, so they do not come from one checkpoint."""

    code = Code.PARTS_DISAGREE
    remedy = "Download or copy all the shards again, from one source, into an empty folder."


class ByteSplit(WeighbridgeError):
    """A file was cut into pieces byte by byte, which must be joined before it can be read."""

    code = Code.BYTE_SPLIT


class SplitsConcatenated(WeighbridgeError):
    """The shards of a split GGUF were concatenated into one file, which llama.cpp cannot read."""

    code = Code.SPLITS_CONCATENATED
    remedy = "Download the shards again and keep them as separate files, or merge them with `llama-gguf-split --merge`."


class NotLlama(WeighbridgeError):
    """A ggml file holds something other than a LLaMA model."""

    code = Code.NOT_LLAMA
    remedy = "Open the file with the program that it was made for."


class LimitExceeded(WeighbridgeError):
    """A size or a count in a file is above the limit that protects against damaged files."""

    code = Code.PAST_LIMIT
    remedy = "No real model comes near this limit, so the file is most likely damaged. Download it again."


class Unsupported(WeighbridgeError):
    code = Code.UNSUPPORTED
    remedy = "Get the model as safetensors or GGUF."


class DownloadFailed(WeighbridgeError):
    code = Code.DOWNLOAD_FAILED
    remedy = "Check the connection and try again. Files that finished are kept."


class CannotWrite(WeighbridgeError):
    code = Code.CANNOT_WRITE
    remedy = "Choose a folder that you have permission to write to, on a disk with free space."


class TargetExists(WeighbridgeError):
    """The output's path already exists."""

    code = Code.TARGET_EXISTS
    remedy = "Choose another folder, or replace this one (--force on the command line)."


class TargetIsInput(WeighbridgeError):
    """Writing the output would overwrite or delete an input."""

    code = Code.TARGET_IS_INPUT
    remedy = "Choose a new folder."


class Overflow(WeighbridgeError):
    """A value is too large for the output's dtype."""

    code = Code.OVERFLOW
    remedy = "Choose bfloat16 or float32 for the output."


class MergeOverflow(Overflow):
    code = Code.MERGE_OVERFLOW


class VerifyFailed(WeighbridgeError):
    """The output did not pass its check after being written."""

    code = Code.VERIFY_FAILED
    remedy = "The output was deleted. Try another disk; if that fails too, please report a bug."


class Refused(WeighbridgeError):
    """A job stopped because a check found an error. It reports that check's finding."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message, file=finding.file, tensor=finding.tensor, remedy=finding.remedy)
        self._finding = finding

    @property
    def finding(self) -> Finding:
        return self._finding


class BadRequest(WeighbridgeError):
    """A request's options are invalid, or do not suit its input."""

    code = Code.BAD_REQUEST


class OutOfMemory(WeighbridgeError):
    code = Code.OUT_OF_MEMORY
    remedy = "Free some memory, or choose another device or a smaller size."


class MissingPackage(WeighbridgeError):
    code = Code.MISSING_PACKAGE


class WorkerDied(WeighbridgeError):
    """The worker process crashed or was killed."""

    code = Code.WORKER_DIED
    remedy = "Try again: the engine is restarted for the next job."
    KILLED = "The engine was killed, most likely by the system because memory ran out."

    @classmethod
    def ran_out_of_memory(cls, finding: Finding) -> bool:
        """Return whether a finding reports a worker that was killed, presumably for lack of memory."""
        return finding.code == cls.code and finding.message.startswith(cls.KILLED)


class EngineUnavailable(WeighbridgeError):
    """The engine could not be started or reached."""

    code = Code.ENGINE_UNAVAILABLE


class ConnectionLost(WeighbridgeError):
    code = Code.CONNECTION_LOST
    remedy = "Press Reconnect, in the status bar, or run the job again. The engine on the host stops by itself."


class SystemFailure(WeighbridgeError):
    """An error of the operating system that no other class covers."""

    code = Code.SYSTEM_ERROR
    remedy = "The operating system reported this error. Check permissions, disk space and ulimits, and try again."


class InternalError(WeighbridgeError):
    code = Code.INTERNAL_ERROR
    remedy = "This is a bug in Weighbridge. Please report it, with this message."


def raise_first_error(findings: Iterable[Finding]) -> list[Finding]:
    """Raise `Refused` for the first error among the findings, or else return them as a list."""
    found = list(findings)
    if error := next((finding for finding in found if finding.severity == "error"), None):
        raise Refused(error)
    return found


def from_os_error(error: OSError) -> WeighbridgeError:
    """Convert an OSError that no code closer to its cause has handled."""
    if isinstance(error, FileNotFoundError) and not error.filename:
        try:
            Path.cwd()
        except OSError:
            return CannotOpen("The current folder no longer exists.", remedy="Change to a folder that exists.")
    file = Path(error.filename) if isinstance(error.filename, str | Path) else None
    message = f"{f'{file}: ' if file else ''}{str(error.strerror or error).rstrip('.')}."
    if error.errno == errno.ENOMEM:
        return OutOfMemory(message, file=file)
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS):
        return CannotWrite(message, file=file, remedy="Free some disk space, or use a disk that is writable.")
    return SystemFailure(message, file=file)


@contextmanager
def reporting_read_errors(path: Path) -> Iterator[None]:
    """Raise `CannotOpen`, naming `path`, in place of any OSError in the block."""
    try:
        yield
    except OSError as error:
        raise CannotOpen(f"{path} cannot be read: {error.strerror or error}.", file=path) from error
