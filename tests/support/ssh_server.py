"""A real sshd on loopback, with its own port and keys, whose login prints a banner."""

import os
import shlex
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest


@contextmanager
def serve(folder):
    """Start sshd, and yield its process and an ssh command for which the host `gpu-box` is that server."""
    if not (sshd := shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("needs sshd: sh scripts/system-libraries.sh --sshd")
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    (folder / "banner").write_text("Authorised use only.\n")
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        f"Banner {folder}/banner\nStrictModes no\nPidFile none\nPasswordAuthentication no\nUsePAM yes\n"
        f"SetEnv TMPDIR={folder}/tmp HOME={folder}/home OMP_NUM_THREADS=1\n"
        """ForceCommand printf 'Welcome!\\n{"quota": 3} left'; eval "$SSH_ORIGINAL_COMMAND"\n"""
    )
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "config").write_text(
        f"Host stranger\nHostKeyAlias stranger\nStrictHostKeyChecking no\n"
        f"Host *\nHostName 127.0.0.1\nPort {port}\nIdentityFile {folder}/user\nIdentitiesOnly yes\nIdentityAgent none\n"
        f"UserKnownHostsFile {folder}/known_hosts\n"
    )
    for name in ("tmp", "home"):
        (folder / name).mkdir()
    server = psutil.Popen([sshd, "-D", "-f", folder / "sshd_config"])
    try:
        while server.poll() is None and not server.net_connections():
            time.sleep(0.05)
        yield server, shlex.join(["ssh", "-F", str(folder / "config")])
    finally:
        server.terminate()
        server.wait()


def cut_connections(server):
    """Kill the server's session processes, and return the processes that those sessions had started."""
    children = server.children(recursive=True)
    sessions = [child for child in children if child.name().startswith("sshd")]
    for session in sessions:
        session.kill()
    return [child for child in children if child not in sessions]
