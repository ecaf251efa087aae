"""Makes the Debian package of a frozen build: `deb.py FOLDER OUT`."""

import email.utils
import gzip
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
VERSION = os.environ["WEIGHBRIDGE_VERSION"]
MAINTAINER = os.environ.get("DEB_MAINTAINER", "The Weighbridge authors <maintainers@weighbridge.invalid>")
OPENED_BY_NAME = ("fonts-dejavu-core", "ca-certificates")
CONTROL = """\
Package: weighbridge
Version: {version}
Architecture: {architecture}
Maintainer: {maintainer}
Installed-Size: {kibibytes}
Depends: {depends}
Suggests: openssh-client
Section: science
Priority: optional
Description: workbench for fine-tuning and serving open language models
 Checks checkpoints and LoRA adapters, repairs and merges adapters, and
 predicts and measures the memory of a training step. It brings its own
 Python, with torch for the CPU, and can run its jobs in another environment
 or on a remote host to use a GPU.
"""


def output(*command: object) -> str:
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False).stdout


def is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def system_packages(files: list[Path]) -> Iterator[str]:
    """Those that own the libraries which the build needs and does not bring."""
    needed = set(re.findall(r"NEEDED\s+(\S+)", output("objdump", "-p", *filter(is_elf, files))))
    owners = {
        library: re.findall(r"^([\w.+-]+):", output("dpkg-query", "--search", f"*-linux-gnu/{library}"), re.M)
        for library in sorted(needed - {path.name for path in files})
    }
    if missing := [library for library, packages in owners.items() if not packages]:
        sys.exit(f"No installed package has {', '.join(missing)}. Install those libraries, and build again.")
    for package, *_ in owners.values():
        yield f"libc6 (>= {os.confstr('CS_GNU_LIBC_VERSION').split()[1]})" if package == "libc6" else package


def lay_out(folder: Path, root: Path) -> None:
    shutil.copytree(folder, root / "usr/lib/weighbridge", symlinks=True, copy_function=os.link)
    changes = f"weighbridge ({VERSION}) unstable; urgency=medium\n\n  * Release {VERSION}.\n\n -- {MAINTAINER}  "
    contents = {
        "applications/weighbridge.desktop": (HERE / "weighbridge.desktop").read_bytes(),
        "mime/packages/weighbridge.xml": (HERE / "mime.xml").read_bytes(),
        "icons/hicolor/scalable/apps/weighbridge.svg": (ROOT / "resources/icon.svg").read_bytes(),
        "lintian/overrides/weighbridge": (HERE / "lintian-overrides").read_bytes(),
        "doc/weighbridge/copyright": (ROOT / "LICENSE").read_bytes() + (HERE / "copyright").read_bytes(),
        "doc/weighbridge/changelog.gz": gzip.compress(
            f"{changes}{email.utils.formatdate(localtime=True)}\n".encode(), mtime=0
        ),
    }
    for name, content in contents.items():
        (path := root / "usr/share" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    (root / "usr/bin").mkdir()
    (root / "usr/bin/weighbridge").symlink_to("../lib/weighbridge/weighbridge")
    for path in (root, *root.rglob("*")):
        if not path.is_symlink():
            is_program = path.name in ("weighbridge", "torch_shm_manager") and path.is_file() and is_elf(path)
            path.chmod(0o755 if path.is_dir() or is_program else 0o644)


def main(folder: Path, out: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        lay_out(folder, root := Path(scratch))
        files = [path for path in root.rglob("*") if path.is_file()]
        (root / "DEBIAN").mkdir(0o755)
        (root / "DEBIAN/control").write_text(
            CONTROL.format(
                version=VERSION,
                architecture=output("dpkg", "--print-architecture").strip(),
                maintainer=MAINTAINER,
                kibibytes=sum(path.lstat().st_size for path in files) >> 10,
                depends=", ".join(sorted({*system_packages(files), *OPENED_BY_NAME})),
            )
        )
        subprocess.run(["dpkg-deb", "--root-owner-group", "-Zxz", "-z1", "--build", root, out], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
