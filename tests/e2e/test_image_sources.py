"""Pictures by URL, from hosts on loopback and folders that the tests make."""

import contextlib
import os
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import grpc
import pytest

import certificates
from http_calls import call, ok, response, sent
from image_calls import CHAT, Url, blocks_of, chat, grpc_chat, input_parts, user
from pictures import drawing, encode
from server import PATIENCE, Server, eventually
from vision_models import save_seeing_model

FILE, OTHER = encode(drawing(40, 30)), encode(drawing(40, 30, seed=1))
MAX_BYTES = 100_000


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.heard.append(self)
        _, kind, rest = self.path.split("/", 2)
        status = {"to": 302, "loop": 307, "missing": 404}.get(kind, 200)
        self.send_response(status)
        self.send_header("Location", unquote(rest) if kind == "to" else self.path)
        self.send_header("Set-Cookie", "a=b")
        if kind == "announced":
            self.send_header("Content-Length", 1 << 40)
        self.end_headers()
        with contextlib.suppress(OSError):
            while kind == "endless":
                self.wfile.write(bytes(1 << 16))
            if kind == "stalled":
                self.connection.settimeout(PATIENCE)
                self.connection.recv(1)
                self.server.left.append(self)
            self.wfile.write({"other": OTHER, "page": b"<p>secret</p>"}.get(kind, FILE))

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def host(identity=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        site.heard, site.left = [], []
        site.name = f"127.0.0.1:{site.server_port}"
        site.url = f"http{'s' if identity else ''}://{site.name}"
        if identity:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(identity.cert, identity.key)
            site.socket = context.wrap_socket(site.socket, server_side=True)
        threading.Thread(target=site.serve_forever, args=(0.02,), daemon=True).start()
        yield site
        site.shutdown()


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("sources")
    save_seeing_model("qwen3_vl", root / "model")
    for name in ("listed/deep/a b é.png", "listed-not/a.png", "a.png"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(FILE)
    (root / "keys").write_text("one\ntwo\n")
    (root / "listed/large.png").write_bytes(FILE.ljust(MAX_BYTES + 1))
    os.mkfifo(root / "listed/pipe")
    links = {"alias": "listed", "listed/in": "deep/a b é.png", "listed/out": "../a.png"}
    for name, target in (links | {"listed/up": "..", "listed/loop": "loop"}).items():
        (root / name).symlink_to(target)
    return root


@pytest.fixture(scope="module")
def listed():
    with host() as site:
        yield site


@pytest.fixture(scope="module")
def unlisted():
    with host() as site:
        yield site
        assert site.heard == []


@pytest.fixture(scope="module")
def untrusted(root):
    with host(certificates.make(root, "site", certificates.make(root, "authority"))) as site:
        yield site


@pytest.fixture(scope="module")
def server(root, listed, unlisted, untrusted):
    flags = ["--allowed-media-domains", f"{listed.name},{untrusted.name}"]
    flags += ["--allowed-local-media-path", root / "alias", f"--max-image-bytes={MAX_BYTES}"]
    proxies = {"http_proxy": unlisted.url, "all_proxy": unlisted.url, "no_proxy": ""}
    with Server(root / "model", *flags, env=proxies) as server:
        yield server


def answer(server, *parts):
    return ok(server, CHAT, chat(*parts))["choices"]


def refusal(server, url):
    status, reply = call(server, CHAT, chat(FILE, Url(url)))
    assert (status, reply["error"]["param"]) == (400, "messages[0].content[1].image_url")
    return reply["error"]["message"]


def test_by_default_nothing_is_fetched_or_read(root, unlisted):
    with Server(root / "model") as server:
        assert "without --allowed-media-domains" in refusal(server, f"{unlisted.url}/file/")
        assert "without --allowed-local-media-path" in refusal(server, f"file://{root}/a.png")
    assert unlisted.heard == []


def test_a_url_gives_what_its_file_does_in_each_api(server, listed):
    urls = [Url(f"{listed.url}/to//file/a.png?b=c#d"), "or", Url(f"{listed.url}/other/")]
    wanted = answer(server, FILE, "or", OTHER)
    assert answer(server, *urls) == wanted != answer(server, OTHER, "or", FILE)
    assert {name for heard in listed.heard for name in heard.headers} == {
        "Host",
        "User-Agent",
        "Accept",
    }

    text = wanted[0]["message"]["content"]
    assert server.stub.Generate(grpc_chat(*urls)).choices[0].text == text
    body = {"messages": user(blocks_of(urls)), "max_tokens": 6, "temperature": 0}
    assert ok(server, "/v1/messages", body)["content"][0]["text"] == text
    body = {"input": user(input_parts(urls)), "max_output_tokens": 6, "temperature": 0}
    stored = ok(server, "/v1/responses", body)
    assert stored["output"][0]["content"][0]["text"] == text
    body = {"input": "And?", "previous_response_id": stored["id"]}
    counted = ok(server, "/v1/responses/input_tokens", body)["input_tokens"]
    assert counted > stored["usage"]["input_tokens"]


def test_only_listed_hosts_are_asked(server, root, listed, unlisted):
    for url in [
        f"{unlisted.url}/file/",
        f"http://localhost:{listed.server_port}/file/",
        f"http://{listed.name}@{unlisted.name}/file/",
        f"http://{unlisted.name}#@{listed.name}/file/",
        f"http://name:secret@{listed.name}/file/",
        f"ftp://{listed.name}/file/",
    ]:
        before = len(listed.heard)
        assert "secret" not in refusal(server, url)
        # Nor is one that is listed, for a request that is going to be refused.
        assert call(server, CHAT, chat(Url(f"{listed.url}/file/"), Url(url)))[0] == 400
        assert len(listed.heard) == before
    for target in (f"{unlisted.url}/file/", f"file://{root}/listed/in"):
        assert "redirects to an address that" in refusal(server, f"{listed.url}/to/{target}")
    assert unlisted.heard == []


def test_a_host_that_gives_no_picture(server, listed, untrusted):
    for kind, why in {
        "missing": "HTTP status 404",
        "loop": "redirects more than 5 times",
        "page": "is not a PNG, JPEG or WebP image",
        "announced": "larger than --max-image-bytes",
        "endless": "larger than --max-image-bytes",
    }.items():
        message = refusal(server, f"{listed.url}/{kind}/")
        assert why in message and "secret" not in message
    assert "certificate" in refusal(server, f"{untrusted.url}/file/")
    assert untrusted.heard == []


def test_a_stalled_host_holds_up_no_other_key_and_is_left_with_its_client(root):
    with host() as site:
        flags = ["--allowed-media-domains=127.0.0.1", "--api-key-file", root / "keys"]

        def ask(key, kind):
            body = chat(Url(f"{site.url}/{kind}/"))
            return sent(server, CHAT, body, f"Authorization: Bearer {key}")

        with Server(root / "model", *flags) as server:
            with contextlib.ExitStack() as clients:
                for _ in range(20):
                    clients.enter_context(ask("one", "stalled"))
                eventually(lambda: len(site.heard) == 4)
                with ask("two", "file") as connection, response(connection) as reply:
                    assert reply.status == 200
                assert (len(site.heard), site.left) == (5, [])
            eventually(lambda: len(site.left) == 4)
            with ask("one", "file") as connection, response(connection) as reply:
                assert reply.status == 200


def test_a_deadline_ends_a_fetch(server, listed):
    stalled = grpc_chat(Url(f"{listed.url}/stalled/"))
    assert (
        server.stub.Generate.future(stalled, timeout=1).code() == grpc.StatusCode.DEADLINE_EXCEEDED
    )
    eventually(server.idle)


def test_only_regular_files_that_are_really_in_a_listed_folder(server, root):
    wanted = answer(server, FILE)
    for path in ["listed/deep/a%20b%20%C3%A9.png", "alias/deep/a b é.png", "listed/deep/../in"]:
        assert answer(server, Url(f"file://{root}/{path}")) == wanted
    assert answer(server, Url(f"file://localhost{root}/listed/in")) == wanted
    outside = ["a.png", "listed-not/a.png", "listed/../a.png", "listed/%2E%2E/a.png", "listed/out"]
    outside += ["listed/up/a.png", "listed/up/none", "listed/none", "listed/in%00.png"]
    outside += ["listed/pipe", "listed/deep", "listed/loop", "listed"]
    [message] = {refusal(server, f"file://{root}/{path}") for path in outside}
    assert "names no file that can be read" in message
    assert "--max-image-bytes" in refusal(server, f"file://{root}/listed/large.png")
    assert "file:///" in refusal(server, f"file://elsewhere{root}/listed/in")


def test_a_link_that_is_swapped_meanwhile_never_leads_outside(server, root):
    (root / "outside.png").write_bytes(encode(drawing(90, 10)))
    link, spare = root / "listed/swapped", root / "listed/spare"
    inside = ok(server, "/tokenize", {"messages": chat(FILE)["messages"]})["tokens"]
    body = {"messages": chat(Url(f"file://{link}"))["messages"]}
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(lambda: [call(server, "/tokenize", body)[1] for _ in range(100)])
        while not asking.done():
            for target in ("in", "../outside.png"):
                spare.symlink_to(target)
                spare.replace(link)
    assert all(reply.get("tokens", inside) == inside for reply in asking.result())
