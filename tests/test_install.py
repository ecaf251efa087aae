import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_pip_install_gives_the_command_and_one_top_level_package(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__"))
    install = ["pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--target", site, source]
    subprocess.run([sys.executable, "-m", *install], check=True)
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"bin", "weighbridge"}

    def shipped(root):
        files = (path for name in ("app", "engine", "resources") for path in (root / name).rglob("*.*"))
        return {path.relative_to(root) for path in files if path.suffix != ".pyc"}

    assert shipped(site / "weighbridge") == shipped(source)
    environment = os.environ | {"PYTHONPATH": str(site)}
    subprocess.run([site / "bin" / "weighbridge", "sample", "out"], cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "out" / "model" / "config.json").exists()
