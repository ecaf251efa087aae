"""Downloads one set of weights, with its config, into the Hugging Face cache."""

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
from weighbridge.engine.api.paths import WEIGHT_SUFFIXES
from weighbridge.engine.checkpoints.json_files import read_object
from weighbridge.engine.checkpoints.layouts.folder import Folder
from weighbridge.engine.checkpoints.layouts.meta import PARAMS
from weighbridge.engine.checkpoints.weight_sets import (
    ADAPTER_CONFIG,
    COMPANIONS,
    MODEL_CONFIG,
    VOCABULARY_FILES,
    default_set,
    find_sets,
    is_companion,
    weight_map,
)
from weighbridge.engine.runtime.progress import PartProgress, Stop
from weighbridge.engine.util.units import some_of

from .hub_folder import HubFolder
from .hub_requests import HubBusy, with_retries
from .locate import Address, Want


class _Plan(NamedTuple):
    names: frozenset[str]
    entry: str | None
    files: list[hf.DryRunFileInfo]


def download(address: Address, want: Want) -> Job[tuple[Path, Folder | None]]:
    """The path in the cache and, if the weights stay on the Hub, the folder that stands in for it.

    Where the Hub is out of reach, what the cache already holds will do.
    """
    repo_id, revision = address.repo_id, address.revision
    asking = partial(Status, f"Asking the Hub for {repo_id}")
    try:
        names, entry, files = yield from with_retries(lambda: _plan(address, want), asking, repo_id)
    except Exception as error:  # The client raises its HTTP library's errors as well as its own.
        if isinstance(error, WeighbridgeError) and not isinstance(error, HubBusy):
            raise
        return _cached_copy(address, want, error), None

    absent = [file for file in files if file.will_download]
    remote = [
        file for file in absent if want not in ("weights", "everything") and not _is_small(Path(file.filename).name)
    ]
    wanted = [file for file in absent if file not in remote]
    progress = PartProgress("Downloading", [(file.filename, file.file_size or 0) for file in wanted])
    if wanted:
        yield progress.plan
    for file in wanted:
        yield progress.start()
        yield from _fetch(repo_id, revision, file.filename, progress)
        yield from progress.finish()
    for file in files:  # A file that the cache holds from another revision still needs its link in this one.
        if not file.will_download and not Path(file.local_path).exists():
            linking = partial(hf.hf_hub_download, repo_id, file.filename, revision=revision)
            yield from with_retries(linking, asking, file.filename)
    folder = Path(files[0].local_path).parent
    links = {
        Path(f.filename).name: (hf.hf_hub_url(repo_id, f.filename, revision=f.commit_hash), f.file_size or 0)
        for f in remote
    }
    return folder / (entry or ""), HubFolder(folder, names, links) if remote else None


def _is_small(name: str) -> bool:
    return name.endswith(".json") or any(fnmatch(name, pattern) for pattern in COMPANIONS)


def _plan(address: Address, want: Want) -> _Plan:
    repo_id, revision, inner = address.repo_id, address.revision, PurePosixPath(address.inner)
    paths = [
        PurePosixPath(each.rfilename) for each in hf.model_info(repo_id, revision=revision, timeout=15).siblings or []
    ]
    folder = inner.parent if inner in paths else inner
    names = frozenset(path.name for path in paths if path.parent == folder)
    entry = inner.name if inner in paths and not is_companion(inner.name) else None
    wanted = [name for name in (MODEL_CONFIG, ADAPTER_CONFIG, PARAMS) if name in names]
    if not (want == "config" and wanted):
        if not (sets := find_sets(names)):
            holders = sorted({str(path.parent) for path in paths if path.name.endswith(WEIGHT_SUFFIXES)})
            remedy = f"Give the link to one of its folders: {some_of(holders, 6)}." if holders else None
            raise Unsupported(f"{repo_id} has no weights at this level.", file=repo_id, remedy=remedy)
        chosen = next((found for found in sets if entry in (*found.files, found.index) and entry), None) or default_set(
            sets
        )
        weights = set(chosen.files)
        if chosen.index:
            index = read_object(Path(hf.hf_hub_download(repo_id, str(folder / chosen.index), revision=revision)), [])
            weights = set(weight_map(chosen.index, index).values())
        weights |= {name for name in names if name.rpartition(".")[0] in weights and name.rpartition(".")[2].isdigit()}
        wanted += sorted(weights & names) or [chosen.entry]  # Opening reports the parts that are absent.
    # Offline, nothing could tell an adapter that has no tokenizer from one whose tokenizer was left on the Hub.
    if want in ("outline", "everything") or (want == "weights" and ADAPTER_CONFIG in names):
        wanted += [name for name in names if any(fnmatch(name, pattern) for pattern in COMPANIONS)]
    patterns = [glob.escape(str(folder / name)) for name in wanted]
    planned = hf.snapshot_download(repo_id, revision=revision, allow_patterns=patterns, dry_run=True)
    return _Plan(names, entry, sorted(planned, key=lambda file: (not file.filename.endswith(".json"), file.filename)))


def _fetch(repo_id: str, revision: str | None, name: str, progress: PartProgress) -> Job[None]:
    stop = Stop()
    bars: list[Any] = []

    class Bar(tqdm):  # type: ignore[type-arg]
        """The client's only hook for progress, and our only way to stop it."""

        def __init__(self, **options: Any) -> None:
            super().__init__(total=options.get("total"), initial=options.get("initial", 0), file=io.StringIO())
            bars.append(self)

        def update(self, n: float | None = 1) -> None:
            stop.heed()
            self.n += n or 0

    fetching = partial(hf.hf_hub_download, repo_id, name, revision=revision, tqdm_class=Bar)
    try:
        yield from with_retries(
            fetching, lambda: progress.reach(max((int(bar.n) for bar in bars), default=0)), name, stop
        )
    except HubBusy:
        raise
    except Exception as error:
        raise DownloadFailed(f"The download of {name} from {repo_id} failed: {_gist(error)}", file=name) from error


def _cached_copy(address: Address, want: Want, hub_error: Exception) -> Path:
    """Return what the cache holds, if that is all that the job needs. Otherwise raise why the Hub did not answer."""
    cached, failure = _cached_path(address), _explain(address.repo_id, hub_error)
    if not (cached and (want == "config" or cached.is_file() or _is_complete(cached))):
        raise failure from hub_error
    if want == "everything" and _lacks_tokenizer(cached if cached.is_dir() else cached.parent):
        cause = failure if isinstance(failure, HubBusy) else f"The Hub did not send it: {_gist(hub_error)}"
        raise DownloadFailed(
            f"The cached copy of {address.repo_id} has its weights, but no tokenizer. {cause}",
            file=address.repo_id,
            remedy=f"Try again when the Hub can be reached. To go on without a tokenizer, give the path {cached}.",
        ) from hub_error
    return cached


def _lacks_tokenizer(snapshot: Path) -> bool:
    """Tell whether this is a transformers model, and so needs tokenizer files, with none of them."""
    is_model = (snapshot / MODEL_CONFIG).exists() and not (snapshot / ADAPTER_CONFIG).exists()
    return is_model and not any(fnmatch(path.name, each) for path in snapshot.iterdir() for each in VOCABULARY_FILES)


def _cached_path(address: Address) -> Path | None:
    with suppress(Exception):
        path = Path(
            hf.snapshot_download(address.repo_id, revision=address.revision, local_files_only=True, allow_patterns=[])
        )
        return path / address.inner if (path / address.inner).exists() else None
    return None


def _is_complete(snapshot: Path) -> bool:
    names = {path.name for path in snapshot.iterdir()}
    weights = {name for name in names if not name.endswith(".json")}  # Numbered names then tell what is missing.
    return any(names.issuperset(found.files) for found in find_sets(weights))


def _explain(repo_id: str, error: Exception) -> WeighbridgeError:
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
            f"{repo_id} is neither a path on this machine nor a model that the Hub will show you.",
            file=repo_id,
            remedy="Check the spelling. For a private model, run `hf auth login`.",
        )
    return DownloadFailed(
        f"{repo_id} is neither a path nor a finished download here, and the Hub is out of reach: {_gist(error)}",
        file=repo_id,
        remedy="Check the spelling and the connection.",
    )


def _gist(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".") + "."
