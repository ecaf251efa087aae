import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.environments import environment_with

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **{"check": True} | options)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the files as they stand, with the wheel and the source distribution in `dist`."""
    folder = tmp_path_factory.mktemp("source") / "weighbridge"
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__"))
    for words in ("init", "add .", "-c user.name=test -c user.email=test@example.invalid commit -m test"):
        run("git", *words.split(), cwd=folder)
    run(sys.executable, "-m", "build", "--no-isolation", cwd=folder)
    return folder


def install(what, site):
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-compile",
        "--target",
        site,
        what,
    )


@pytest.mark.parametrize("form", ["*.whl", "*.tar.gz", "git"])
def test_each_form_gives_the_command_and_one_top_level_package(form, source, tmp_path):
    install(
        f"git+{source.as_uri()}" if form == "git" else next((source / "dist").glob(form)), site := tmp_path / "site"
    )
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"bin", "weighbridge"}

    def shipped(root):
        files = (path for name in ("app", "engine", "resources") for path in (root / name).rglob("*.*"))
        return {path.relative_to(root) for path in files if path.suffix != ".pyc"}

    assert shipped(site / "weighbridge") == shipped(source)
    run(site / "bin/weighbridge", "sample", "out", cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)})
    assert (tmp_path / "out/model/config.json").exists()


def test_the_kernels_alone_go_into_an_environment_that_has_only_torch(source, tmp_path):
    site = environment_with(tmp_path, "torch")
    install(next((source / "dist").glob("*.whl")), site)
    script = (
        "import torch; from weighbridge.engine.kernels import linear_cross_entropy\n"
        "print(float(linear_cross_entropy(torch.zeros(2, 3), torch.zeros(4, 3), torch.tensor([0, 1]))[0].exp()))"
    )
    assert float(run(tmp_path / "bin/python", "-P", "-c", script).stdout) == pytest.approx(4)
    refused = run(tmp_path / "bin/python", "-P", "-m", "weighbridge.app", "doctor", check=False)
    assert refused.stderr.startswith("The command needs typer.")


def test_with_no_qt_the_window_says_so_and_the_commands_work(sample, tmp_path):
    (tmp_path / "PySide6.py").write_text("raise ImportError('libEGL.so.1: cannot open shared object file')")
    options = {"env": os.environ | {"PYTHONPATH": str(tmp_path), "DISPLAY": ":0"}, "check": False}
    assert "libEGL.so.1" in run(sys.executable, "-m", "weighbridge.app", **options).stderr
    assert run(sys.executable, "-m", "weighbridge.app", "check", sample / "adapter-sound", **options).returncode == 0
