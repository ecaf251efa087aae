"""Downloads one checkpoint, with its config, into the Hugging Face cache."""

import glob
import io
from contextlib import suppress
from fnmatch import fnmatch
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import huggingface_hub as hf
from huggingface_hub import errors
from tqdm import tqdm

from weighbridge.engine.api.errors import CannotOpen, DownloadFailed, Unsupported, WeighbridgeError
from weighbridge.engine.api.events import Job, Status
from weighbridge.engine.checkpoints.file_names import (
    ADAPTER_CONFIG,
    COMPANION_FILES,
    EXTRA_WEIGHT_FILES,
    META_PARAMS,
    MODEL_CONFIG,
    TOKENIZER_FILES,
    VOCABULARY_FILES,
)
from weighbridge.engine.checkpoints.formats.registry import weight_suffixes
from weighbridge.engine.checkpoints.json_files import read_json_object
from weighbridge.engine.checkpoints.layouts.folder import Folder
from weighbridge.engine.checkpoints.layouts.grouping import default_group, stands_for_its_folder, weight_map
from weighbridge.engine.checkpoints.layouts.registry import find_groups
from weighbridge.engine.checkpoints.sentence_modules import SENTENCE_CONFIGS, SENTENCE_MODULES
from weighbridge.engine.runtime.progress import ShardProgress, StopFlag
from weighbridge.engine.util.units import abbreviated_list

from .address import Address, DownloadScope
from .hub_folder import HubFolder
from .hub_requests import HubBusy, with_retries

_WITHOUT_WEIGHTS = ("config", "tokenizer")
_WITH_WEIGHTS = ("weights", "everything")
_TEMPLATES_FOLDER = "additional_chat_templates"


class _Plan(NamedTuple):
    """A download's plan: all the names in the Hub folder, the file that the address names, and the files needed."""

    names: frozenset[str]
    entry: str | None
    files: list[hf.DryRunFileInfo]


def download(address: Address, want: DownloadScope) -> Job[tuple[Path, Folder | None]]:
    """Download the kinds of file that `want` selects from a Hub repository, and return their path in the cache.

    Also return a `HubFolder` if the weights were left on the Hub, and otherwise None. If the Hub cannot be reached, a
    cached copy is used, provided that it has all the files that the job needs.
    """
    repo_id, revision = address.repo_id, address.revision
    status = partial(Status, f"Asking the Hub for {repo_id}")
    try:
        names, entry, files = yield from with_retries(lambda: _plan_download(address, want), status, repo_id)
    except Exception as error:  # The client raises its HTTP library's errors as well as its own.
        if isinstance(error, WeighbridgeError) and not isinstance(error, HubBusy):
            raise
        return _cached_copy(address, want, error), None

    absent = [file for file in files if file.will_download]
    remote = [
        file for file in absent if want not in _WITH_WEIGHTS and not _is_config_or_companion(Path(file.filename).name)
    ]
    wanted = [file for file in absent if file not in remote]
    progress = ShardProgress("Downloading", [(file.filename, file.file_size or 0) for file in wanted])
    if wanted:
        yield progress.plan
    for file in wanted:
        yield progress.start()
        yield from fetch_file(repo_id, revision, file.filename, progress)
        yield from progress.finish()
    for file in files:  # A file that the cache holds from another revision still needs its link in this one.
        if not file.will_download and not Path(file.local_path).exists():
            link = partial(hf.hf_hub_download, repo_id, file.filename, revision=revision)
            yield from with_retries(link, status, file.filename)
    folder = min((Path(file.local_path).parent for file in files), key=lambda each: len(each.parts))
    links = {
        Path(f.filename).name: (hf.hf_hub_url(repo_id, f.filename, revision=f.commit_hash), f.file_size or 0)
        for f in remote
    }
    return folder / (entry or ""), HubFolder(folder, names, links) if remote else None


def _is_config_or_companion(name: str) -> bool:
    return name.endswith((".json", ".jinja")) or any(fnmatch(name, pattern) for pattern in COMPANION_FILES)


def _plan_download(address: Address, want: DownloadScope) -> _Plan:
    """Ask the Hub which files the checkpoint has, and return a plan that says which of them must be downloaded.

    No weights are downloaded here, only the index of a sharded checkpoint, which names its shards.
    """
    repo_id, revision, subpath = address.repo_id, address.revision, PurePosixPath(address.subpath)
    paths = [
        PurePosixPath(each.rfilename) for each in hf.model_info(repo_id, revision=revision, timeout=15).siblings or []
    ]
    folder = subpath.parent if subpath in paths else subpath
    names = frozenset(path.name for path in paths if path.parent == folder)
    entry = subpath.name if subpath in paths and not stands_for_its_folder(subpath.name) else None
    wanted = [name for name in (MODEL_CONFIG, ADAPTER_CONFIG, META_PARAMS) if name in names]
    if not (want in _WITHOUT_WEIGHTS and wanted):
        if not (groups := find_groups(names)):
            folders = sorted({str(path.parent) for path in paths if path.name.endswith(weight_suffixes())})
            remedy = f"Give the link to one of its folders: {abbreviated_list(folders, 6)}." if folders else None
            raise Unsupported(
                f"{repo_id} has no weights in the folder that the address points to.", file=repo_id, remedy=remedy
            )
        chosen = next(
            (group for group in groups if entry in (*group.files, group.index) and entry), None
        ) or default_group(groups)
        weights = set(chosen.files)
        if chosen.index:
            index = read_json_object(
                Path(hf.hf_hub_download(repo_id, str(folder / chosen.index), revision=revision)), []
            )
            weights = set(weight_map(chosen.index, index).values())
        weights |= {name for name in names if name.rpartition(".")[0] in weights and name.rpartition(".")[2].isdigit()}
        wanted += sorted(weights & names) or [chosen.entry]  # Opening reports the shards that are absent.
    if want in ("outline", *_WITH_WEIGHTS):
        wanted += [name for name in names if any(fnmatch(name, pattern) for pattern in COMPANION_FILES)]
        wanted += [str(path.relative_to(folder)) for path in paths if path.parent == folder / _TEMPLATES_FOLDER]
    elif want == "tokenizer":
        wanted += [name for name in names if any(fnmatch(name, pattern) for pattern in TOKENIZER_FILES)]
    if want == "everything" and SENTENCE_MODULES in names:  # Its modules are in numbered folders, such as 1_Pooling.
        wanted += [name for name in names if any(fnmatch(name, pattern) for pattern in SENTENCE_CONFIGS)]
        inner = (path.relative_to(folder) for path in paths if path.parent.parent == folder != path.parent)
        wanted += [str(path) for path in inner if fnmatch(path.parent.name, "[0-9]*_*")]
    if want in _WITH_WEIGHTS and ADAPTER_CONFIG in names:
        wanted += [name for name in names if any(fnmatch(name, pattern) for pattern in EXTRA_WEIGHT_FILES)]
    patterns = [glob.escape(str(folder / name)) for name in wanted]
    planned = hf.snapshot_download(repo_id, revision=revision, allow_patterns=patterns, dry_run=True)
    return _Plan(names, entry, sorted(planned, key=lambda file: (not file.filename.endswith(".json"), file.filename)))


def fetch_file(repo_id: str, revision: str | None, name: str, progress: ShardProgress, **options: Any) -> Job[None]:
    """Download one file, with progress events. `options` go to `hf_hub_download`. Cancelling stops the transfer."""
    stop = StopFlag()
    bars: list[Any] = []

    class ProgressHook(tqdm):  # type: ignore[type-arg]
        """A silent progress bar, which is the Hub client's only hook for reporting progress and for stopping it."""

        def __init__(self, **settings: Any) -> None:
            super().__init__(total=settings.get("total"), initial=settings.get("initial", 0), file=io.StringIO())
            bars.append(self)

        def update(self, n: float | None = 1) -> None:
            stop.raise_if_cancelled()
            self.n += n or 0

    fetch = partial(hf.hf_hub_download, repo_id, name, revision=revision, tqdm_class=ProgressHook, **options)
    try:
        yield from with_retries(
            fetch, lambda: progress.advance_to(max((int(bar.n) for bar in bars), default=0)), name, stop
        )
    except HubBusy:
        raise
    except Exception as error:
        raise DownloadFailed(f"The download of {name} from {repo_id} failed: {first_line(error)}", file=name) from error


def _cached_copy(address: Address, want: DownloadScope, hub_error: Exception) -> Path:
    """Return the path of the model's cached copy, for use after a request to the Hub failed with `hub_error`.

    If the cache lacks files that the job needs, raise an error that explains why the request failed.
    """
    cached, failure = _cached_path(address), _explain_hub_error(address, hub_error)
    if not (cached and (want in _WITHOUT_WEIGHTS or cached.is_file() or _is_complete(cached))):
        raise failure from hub_error
    if want in ("tokenizer", "everything") and _lacks_tokenizer(cached if cached.is_dir() else cached.parent):
        cause = failure if isinstance(failure, HubBusy) else f"The Hub did not send it: {first_line(hub_error)}"
        if want == "tokenizer":
            message = f"The cached copy of {address.repo_id} has no tokenizer. {cause}"
            raise DownloadFailed(message, file=address.repo_id) from hub_error
        raise DownloadFailed(
            f"The cached copy of {address.repo_id} has its weights, but no tokenizer. {cause}",
            file=address.repo_id,
            remedy=f"Try again when the Hub can be reached. To go on without a tokenizer, give the path {cached}.",
        ) from hub_error
    return cached


def _lacks_tokenizer(snapshot: Path) -> bool:
    """Return whether this is a transformers model with none of the tokenizer files that it needs."""
    is_model = (snapshot / MODEL_CONFIG).exists() and not (snapshot / ADAPTER_CONFIG).exists()
    return is_model and not any(fnmatch(path.name, each) for path in snapshot.iterdir() for each in VOCABULARY_FILES)


def _cached_path(address: Address) -> Path | None:
    with suppress(Exception):
        path = Path(
            hf.snapshot_download(address.repo_id, revision=address.revision, local_files_only=True, allow_patterns=[])
        )
        return path / address.subpath if (path / address.subpath).exists() else None
    return None


def _is_complete(snapshot: Path) -> bool:
    """Return whether the snapshot holds all the shards of at least one checkpoint."""
    names = {path.name for path in snapshot.iterdir()}
    weights = {name for name in names if not name.endswith(".json")}  # Without the index, numbering reveals gaps.
    return any(names.issuperset(group.files) for group in find_groups(weights))


def _explain_hub_error(address: Address, error: Exception) -> WeighbridgeError:
    """Translate an error of the Hub's client into one with a cause and a remedy."""
    repo_id = address.repo_id
    name = f"{repo_id}@{address.revision}" if address.revision else repo_id  # Another revision may well be there.
    if isinstance(error, HubBusy):
        return error
    if isinstance(error, errors.RevisionNotFoundError):
        remedy = "Check the branch, tag, commit or pull request in the address."
        return CannotOpen(f"{repo_id} has no such revision on the Hub.", file=repo_id, remedy=remedy)
    if isinstance(error, errors.GatedRepoError):
        return DownloadFailed(
            f"{repo_id} is gated, and you have not been given access.",
            file=repo_id,
            remedy="Accept its terms on its Hub page, then run `hf auth login`.",
        )
    refused = isinstance(error, errors.HfHubHTTPError) and error.response.status_code in (401, 403, 404)
    if refused or isinstance(error, errors.HFValidationError):
        return CannotOpen(
            f"{name} is neither a path on this machine nor a model on the Hub that you can access.",
            file=repo_id,
            remedy="Check the spelling. For a private model, run `hf auth login`.",
        )
    return DownloadFailed(
        f"{name} is neither a path nor a finished download on this machine, "
        f"and the Hub cannot be reached: {first_line(error)}",
        file=repo_id,
        remedy="Check the spelling and the connection.",
    )


def first_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".") + "."
