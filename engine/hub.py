"""Downloads one set of weights, with its config, into the Hugging Face cache."""

import io
import threading
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub as hf
from huggingface_hub import errors
from tqdm import tqdm

from .checkpoints.json_files import read_object
from .checkpoints.layout import ADAPTER_CONFIG, MODEL_CONFIG, default_set, find_sets, weight_map
from .errors import CannotOpen, DownloadFailed, Unsupported, WeighbridgeError
from .events import Job, Status
from .progress import PartProgress, in_thread


class _Stopped(Exception):
    pass


def download(repo_id: str, revision: str | None, *, config_only: bool) -> Job[Path]:
    """The snapshot's folder. Where the Hub is out of reach, what the cache already holds will do."""
    asking = partial(Status, f"Asking the Hub for {repo_id}")
    try:
        files = yield from in_thread(lambda: _plan(repo_id, revision, config_only), asking)
    except WeighbridgeError:
        raise
    except Exception as error:  # The client raises its HTTP library's errors as well as its own.
        if (cached := _cached_folder(repo_id, revision)) and (config_only or _is_complete(cached)):
            return cached
        raise _explain(repo_id, error) from error

    wanted = [file for file in files if file.will_download]
    progress = PartProgress("Downloading", [(file.filename, file.file_size or 0) for file in wanted])
    if wanted:
        yield progress.plan
    for file in wanted:
        yield progress.start()
        yield from _fetch(repo_id, revision, file.filename, progress)
        yield from progress.finish()
    for file in files:  # A file that the cache holds from another revision still needs its link in this one.
        if not file.will_download and not Path(file.local_path).exists():
            yield from in_thread(partial(hf.hf_hub_download, repo_id, file.filename, revision=revision), asking)
    return Path(files[0].local_path).parent


def _plan(repo_id: str, revision: str | None, config_only: bool) -> list[hf.DryRunFileInfo]:
    siblings = hf.model_info(repo_id, revision=revision, timeout=15).siblings or []
    names = [sibling.rfilename for sibling in siblings if "/" not in sibling.rfilename]
    wanted = [name for name in (MODEL_CONFIG, ADAPTER_CONFIG) if name in names]
    if not (config_only and wanted):
        if not (sets := find_sets(names)):
            raise Unsupported(f"{repo_id} has no safetensors or PyTorch weights at its top level.", file=repo_id)
        chosen = default_set(sets)
        weights = set(chosen.files)
        if chosen.index:
            index = read_object(Path(hf.hf_hub_download(repo_id, chosen.index, revision=revision)), [])
            weights = set(weight_map(chosen.index, index).values())
        wanted += sorted(weights.intersection(names)) or [chosen.entry]  # Opening reports the parts that are absent.
    planned = hf.snapshot_download(repo_id, revision=revision, allow_patterns=wanted, dry_run=True)
    return sorted(planned, key=lambda file: (not file.filename.endswith(".json"), file.filename))


def _fetch(repo_id: str, revision: str | None, name: str, progress: PartProgress) -> Job[None]:
    stop = threading.Event()
    bars: list[Any] = []

    class Bar(tqdm):  # type: ignore[type-arg]
        """The client's only hook for progress, and our only way to stop it."""

        def __init__(self, **options: Any) -> None:
            super().__init__(total=options.get("total"), initial=options.get("initial", 0), file=io.StringIO())
            bars.append(self)

        def update(self, n: float | None = 1) -> None:
            if stop.is_set():
                raise _Stopped
            self.n += n or 0

    fetching = partial(hf.hf_hub_download, repo_id, name, revision=revision, tqdm_class=Bar)
    try:
        yield from in_thread(fetching, lambda: progress.reach(max((int(bar.n) for bar in bars), default=0)), stop)
    except Exception as error:
        raise DownloadFailed(f"The download of {name} from {repo_id} failed: {_gist(error)}", file=name) from error


def _cached_folder(repo_id: str, revision: str | None) -> Path | None:
    for name in (MODEL_CONFIG, ADAPTER_CONFIG):
        if isinstance(cached := hf.try_to_load_from_cache(repo_id, name, revision=revision), str):
            return Path(cached).parent
    return None


def _is_complete(snapshot: Path) -> bool:
    names = {path.name for path in snapshot.iterdir()}
    weights = {name for name in names if not name.endswith(".json")}  # Numbered names then tell what is missing.
    return any(names.issuperset(found.files) for found in find_sets(weights))


def _explain(repo_id: str, error: Exception) -> WeighbridgeError:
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
