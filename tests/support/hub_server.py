"""A local HTTP server that imitates the Hub, and serves one folder as `org/tiny`."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlparse

import huggingface_hub as hf
from huggingface_hub.hf_api import api

from weighbridge.engine.sources import hub_requests

COMMIT = "a" * 40


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        files = {path.name: path for path in self.server.folder.iterdir()}
        route = urlparse(self.path).path
        kind = "range" if "Range" in self.headers else "api" if route.startswith("/api/") else self.command
        if refusals := self.server.busy.get(kind):
            self._send(refusals.pop(), b"")
        elif route.startswith("/api/models/org/tiny/tree/"):
            entries = [{"type": "file", "path": n, "size": p.stat().st_size, "oid": COMMIT} for n, p in files.items()]
            self._send(200, json.dumps(entries).encode())
        elif route.startswith("/api/models/org/tiny"):
            info = {"id": "org/tiny", "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
            self._send(200, json.dumps(info).encode())
        elif route.startswith("/org/tiny/resolve/") and (name := route.rpartition("/")[2]) in files:
            if wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
                self._send(206, files[name].read_bytes()[int(wanted[1]) : int(wanted[2]) + 1])
                return
            if self.command == "GET":
                self.server.fetched.append(name)
            self._send(200, files[name].read_bytes(), stall=self.server.stall and name.endswith(".safetensors"))
        elif "/org/gated" in route:
            self._send(403, b"", error="GatedRepo")
        else:
            self._send(404, b"", error="RepoNotFound")

    do_HEAD = do_GET

    def _send(self, status, body, *, error="", stall=False):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("X-Error-Code", error)
        self.end_headers()
        if self.command == "GET":
            self.server.stopped.wait(10 if stall else 0)
            with suppress(OSError):
                self.wfile.write(body)

    def log_message(self, *_):
        pass


def point_client_at(server, cache_folder, monkeypatch):
    """Point the Hub's client at a local server. The client reads its settings only once, so they are patched."""
    monkeypatch.setattr(hf.constants, "ENDPOINT", server.url)
    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(hf.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(hf.constants, "HF_HUB_CACHE", str(cache_folder))
    monkeypatch.setattr(api, "endpoint", server.url)
    monkeypatch.setattr(hub_requests, "RETRY_WAITS_SECONDS", (0, 0))


@contextmanager
def serve(folder):
    """Yield the running server. `fetched` lists the files downloaded, and setting `stall` delays the weights."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.folder, server.fetched, server.stall = folder, [], False
        server.stopped = threading.Event()
        server.busy = {}  # For "api", "range" and "GET": the statuses with which the next such requests are refused.
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.stopped.set()
        server.shutdown()
