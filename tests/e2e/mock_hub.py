"""A Hugging Face hub on 127.0.0.1, with a CDN on a second port, and faults on request.

with MockHub() as hub:
    commit = hub.publish("org/name", {"config.json": b"{}", ...})  # or a folder's Path
    subprocess.run(..., env={"HF_ENDPOINT": hub.url, "HF_HOME": ...})
"""

import hashlib
import json
import re
import ssl
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

PATIENCE = 30  # Seconds after which any wait ends, so that a failed test cannot hang.


@dataclass
class Request:
    method: str
    path: str  # Percent-decoded, without the query.
    headers: dict[str, str]  # Names are in lower case.
    on_cdn: bool
    time: float = field(default_factory=time.monotonic)


@dataclass
class Fault:
    """Changes the replies to requests whose path matches the regular expression `path`."""

    path: str
    method: str = "GET"
    times: int = 1_000_000
    status: int | None = None  # Reply with this, and no body.
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes | None = None
    ignore_range: bool = False
    cut_after: int | None = None  # Close the connection after this many bytes of the body.
    stall_after: int | None = None  # Pause there until MockHub.release is set.


def git_hash(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def in_lfs(name: str) -> bool:
    return name.endswith((".safetensors", ".bin", ".gguf"))


def etag(name: str, data: bytes) -> str:
    return hashlib.sha256(data).hexdigest() if in_lfs(name) else git_hash(data)


class MockHub:
    """Redirects to files as huggingface.co does, or with `redirects=False` serves them at once."""

    def __init__(self, redirects: bool = True, tls: ssl.SSLContext | None = None):
        self.redirects = redirects
        self.token: str | None = None  # If set, every model is gated behind it.
        self.expired: str | None = None  # A token that gets 401, whatever it asks for.
        self.faults: list[Fault] = []
        self.requests: list[Request] = []
        self.release = threading.Event()
        self._revisions: dict[str, dict[str, str]] = {}
        self._commits: dict[str, dict[str, bytes]] = {}
        self._lock = threading.Lock()
        self._servers = [ThreadingHTTPServer(("127.0.0.1", 0), _Handler) for _ in range(2)]
        for server in self._servers:
            server.hub = self
            server.is_cdn = server is self._servers[1]
            if tls:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
        scheme = "https" if tls else "http"
        self.url, self.cdn_url = (f"{scheme}://127.0.0.1:{s.server_port}" for s in self._servers)

    def __enter__(self) -> "MockHub":
        for server in self._servers:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_) -> None:
        self.release.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def publish(self, repo: str, files: dict[str, bytes] | Path, revision: str = "main") -> str:
        """Makes a commit of `files`, moves `revision` to it, and returns its hash."""
        if isinstance(files, Path):
            paths = (path for path in files.rglob("*") if path.is_file())
            files = {str(path.relative_to(files)): path.read_bytes() for path in paths}
        commit = git_hash(f"{repo} {len(self._commits)}".encode())
        self._commits[commit] = dict(files)
        self._revisions.setdefault(repo, {}).update({revision: commit, commit: commit})
        return commit

    def _record(self, request: Request) -> Fault:
        """Logs the request, and gives the fault that it meets, or one that changes nothing."""
        with self._lock:
            self.requests.append(request)
            for fault in self.faults:
                matches = fault.method == request.method and re.search(fault.path, request.path)
                if matches and fault.times > 0:
                    fault.times -= 1
                    return fault
        return Fault("")

    def _route(self, path: str, request: Request) -> tuple[int, dict[str, str], bytes]:
        model = "(?P<repo>[^/]+(?:/[^/]+)??)"
        routes = [
            rf"/api/models/{model}(/(?P<kind>revision|tree)/(?P<revision>[^/]+))?",
            rf"/(?P<kind>cdn|api/resolve-cache)/models/{model}"
            r"/(?P<revision>[0-9a-f]{40})/(?P<name>.+)",
            rf"/{model}/(?P<kind>resolve)/(?P<revision>[^/]+)/(?P<name>.+)",
        ]
        match = next(filter(None, (re.fullmatch(route, path) for route in routes)), None)
        authorization = request.headers.get("authorization")
        if self.expired and authorization == f"Bearer {self.expired}":
            return 401, {}, b""
        if not match or match["repo"] not in self._revisions:
            return 404 if authorization else 401, {"X-Error-Code": "RepoNotFound"}, b""
        repo, kind = match["repo"], match["kind"] or "revision"
        commit = self._revisions[repo].get(unquote(match["revision"] or "main"))
        if commit is None:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        files = self._commits[commit]
        if kind == "revision":
            siblings = [{"rfilename": name} for name in files]
            return 200, {}, json.dumps({"id": repo, "sha": commit, "siblings": siblings}).encode()
        if kind == "tree":
            return 200, {}, json.dumps([_tree_entry(*item) for item in files.items()]).encode()
        if self.token and not request.on_cdn and authorization != f"Bearer {self.token}":
            return 403 if authorization else 401, {"X-Error-Code": "GatedRepo"}, b""
        return self._file(kind, repo, commit, unquote(match["name"]))

    def _file(self, kind: str, repo: str, commit: str, name: str):
        headers = {"X-Repo-Commit": commit}
        data = self._commits[commit].get(name)
        if data is None:
            return 404, headers | {"X-Error-Code": "EntryNotFound"}, b""
        if kind == "cdn":
            return 200, {"ETag": f'"{git_hash(b"not the content")}"'}, data
        tag = f'"{etag(name, data)}"'
        if kind != "resolve" or not self.redirects:
            return 200, headers | {"ETag": tag}, data
        headers["X-Linked-Etag"] = tag
        rest = f"models/{repo}/{commit}/{quote(name)}"
        if not in_lfs(name):
            return 307, headers | {"Location": f"/api/resolve-cache/{rest}"}, b"Redirecting"
        headers["X-Linked-Size"] = str(len(data))
        return 302, headers | {"Location": f"{self.cdn_url}/cdn/{rest}?signature=1"}, b"Found"


def _tree_entry(name: str, data: bytes) -> dict:
    entry = {"type": "file", "path": name, "size": len(data), "oid": git_hash(data)}
    if in_lfs(name):
        entry["lfs"] = {"oid": etag(name, data), "size": len(data), "pointerSize": 134}
    return entry


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    timeout = PATIENCE
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(OSError):  # Clients hang up, or are killed.
            super().handle()

    def log_message(self, *_) -> None:
        """MockHub.requests is the log."""

    def do_GET(self) -> None:
        hub = self.server.hub
        path = urlsplit(self.path).path
        received = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, unquote(path), received, self.server.is_cdn)
        fault = hub._record(request)
        status, headers, body = (
            (fault.status, {}, b"") if fault.status else hub._route(path, request)
        )
        if fault.body is not None:
            body = fault.body
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", received.get("range", ""))
        if wanted and status == 200 and not fault.ignore_range:
            last = min(int(wanted[2] or len(body)), len(body) - 1)
            headers["Content-Range"] = f"bytes {wanted[1]}-{last}/{len(body)}"
            status, body = 206, body[int(wanted[1]) : last + 1]

        self.send_response(status)
        for name, value in ({"Content-Length": str(len(body))} | headers | fault.headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD":
            return
        if fault.stall_after is not None:
            self.wfile.write(body[: fault.stall_after])
            hub.release.wait(PATIENCE)
            body = body[fault.stall_after :]
        self.wfile.write(body[: fault.cut_after])
        self.close_connection |= fault.cut_after is not None

    do_HEAD = do_GET
