"""The job that downloads a checkpoint's damaged files again."""

from weighbridge.engine.api.events import Job
from weighbridge.engine.api.paths import local_path
from weighbridge.engine.api.requests import DownloadAgain
from weighbridge.engine.api.results.checkpoints import DownloadedFiles
from weighbridge.engine.sources.download_again import replace_files

from .workspace import Workspace


def download_again(request: DownloadAgain, _: Workspace) -> Job[DownloadedFiles]:
    paths = yield from replace_files(local_path(request.path), request.files, request.repo_id)
    return DownloadedFiles(tuple(map(str, paths)))
