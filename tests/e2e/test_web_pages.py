"""What a browser may send: origins, preflights, names that were rebound, and proxies in between."""

import contextlib
import http.client
import json
import re

import pytest

import certificates
from fleet import DOCKER, Balancer
from http_calls import connect, events, response, wire
from server import PATIENCE, Server, run

TEXT = "/v1/completions"
BODY = json.dumps({"prompt": "a", "max_tokens": 2})
PAGE = "https://pages.example"
KEY = {"Authorization": "Bearer k"}


def ask(port, method="POST", path=TEXT, body=BODY, context=None, **fields):
    """The reply, with its body read."""
    kind = http.client.HTTPSConnection if context else http.client.HTTPConnection
    options = {"context": context} if context else {}
    with contextlib.closing(kind("127.0.0.1", port, timeout=PATIENCE, **options)) as client:
        fields = {name.replace("_", "-"): value for name, value in fields.items()}
        client.request(method, path, body if method == "POST" else None, fields)
        reply = client.getresponse()
        reply.body = reply.read()
        return reply


def refusal(reply):
    assert reply.status == 403 and "Access-Control-Allow-Origin" not in reply.headers
    return json.loads(reply.body)["error"]["code"]


@pytest.fixture(scope="module")
def shared(tiny_model):
    flags = ["--allowed-origins", PAGE, "--allowed-origins", "http://localhost:3000"]
    with Server(tiny_model, *flags, "--api-key=k") as server:
        yield server


@pytest.mark.parametrize("origin", [PAGE, "null", "http://localhost:3000", "http://127.0.0.1"])
def test_a_foreign_page_is_refused_before_the_model_runs(tiny, origin):
    steps = tiny.load().packing.steps
    for request in [(), ("OPTIONS",), ("GET", "/v1/models"), ("POST", TEXT, BODY + " " * 99_999)]:
        reply = ask(tiny.http_port, *request, Origin=origin, Content_Type="text/plain")
        assert refusal(reply) == "origin_not_allowed"
    assert tiny.load().packing.steps == steps


def test_a_client_with_no_origin_or_the_servers_own_is_served(tiny):
    assert ask(tiny.http_port, Content_Type="text/plain").status == 200
    assert ask(tiny.http_port, Origin=tiny.url).status == 200


def test_a_rebound_name_is_refused(tiny):
    name = f"rebound.example:{tiny.http_port}"
    for request, fields in [
        ((), {}),
        ((), {"Origin": f"http://{name}"}),
        (("GET", "/metrics"), {}),
        (("GET", "/v1/models"), {}),
    ]:
        assert refusal(ask(tiny.http_port, *request, Host=name, **fields)) == "host_not_allowed"
    absolute = ask(tiny.http_port, path=f"http://{name}{TEXT}", Host="localhost")
    assert refusal(absolute) == "host_not_allowed"
    assert ask(tiny.http_port, "GET", "/health", Host=name).status == 200
    with connect(tiny) as connection:
        connection.sendall(wire("/v1/models", None, f"Host: {name}"))
        with response(connection) as reply:
            assert reply.status == 400


def test_a_named_origin_gets_its_preflight_with_no_key(shared):
    wanted = "authorization,content-type,x-stainless-os"
    asked = {"Access_Control_Request_Method": "POST", "Access_Control_Request_Headers": wanted}
    for origin in (PAGE, "http://localhost:3000"):
        reply = ask(shared.http_port, "OPTIONS", Origin=origin, **asked)
        assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (200, origin)
        assert reply.headers["Access-Control-Allow-Headers"] == wanted
        assert "POST" in reply.headers["Access-Control-Allow-Methods"]
    other = ask(shared.http_port, "OPTIONS", Origin=f"{PAGE}.org", **asked)
    assert refusal(other) == "origin_not_allowed"


def test_a_named_origin_can_read_replies_errors_and_streams(shared):
    streamed = json.dumps({"prompt": "a", "max_tokens": 2, "stream": True})
    for status, options in [
        (401, {}),
        (400, KEY | {"body": "{"}),
        (404, KEY | {"path": "/nowhere"}),
        (413, KEY | {"body": b"", "Content_Length": str(1 << 30)}),
        (200, KEY),
        (200, KEY | {"body": streamed}),
    ]:
        reply = ask(shared.http_port, Origin=PAGE, **options)
        assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (status, PAGE)
        assert reply.headers["Vary"] == "Origin"
        assert "x-request-id" in reply.headers["Access-Control-Expose-Headers"]
    assert events(reply.body)[-1] == "[DONE]"
    assert "Access-Control-Allow-Origin" not in ask(shared.http_port, **KEY).headers


def test_with_a_key_any_name_is_served(shared):
    fields = KEY | {"Host": "llm.example", "Origin": "https://llm.example"}
    assert ask(shared.http_port, **fields).status == 200


def test_the_lists_are_settings_like_any_other(tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps({"allowed_hosts": ["a.example", "b.example"]}))
    with Server("--no-model", "--config", config, env={"SARDINE_ALLOWED_ORIGINS": "*"}) as server:
        for name, status in [("a.example", 200), ("b.example:1", 200), ("c.example", 403)]:
            reply = ask(server.http_port, "GET", "/metrics", Host=name, Origin=PAGE)
            assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (status, PAGE)
    refused = run("serve", "--no-model", "--allowed-origins=pages.example")
    assert refused.returncode == 1 and "--allowed-origins must be" in refused.stderr


def test_haproxy_before_a_replica_with_no_key(tiny, tmp_path):
    hosts = (DOCKER / "haproxy/hosts.cfg").read_text()
    hosts = re.sub(r":800\d", f":{tiny.http_port}", re.sub(r":5006\d", f":{tiny.port}", hosts))
    with Balancer(hosts, tmp_path) as balancer:
        balancer.wait_for("status", "UP")
        port = balancer.ports["http"]
        assert ask(port).status == ask(port, Host=f"localhost:{port}").status == 200
        assert refusal(ask(port, Host="rebound.example")) == "host_not_allowed"
        assert refusal(ask(port, Origin=PAGE)) == "origin_not_allowed"
        for target in ("http://localhost/metrics", "http://localhost/metrics#", "/x/../metrics"):
            assert ask(port, "GET", target, Host="localhost").status in (400, 404)

    authority = certificates.make(tmp_path, "authority")
    own = certificates.make(tmp_path, "balancer", authority)
    (tmp_path / "both.pem").write_text(own.cert.read_text() + own.key.read_text())
    with Balancer(hosts, tmp_path, BALANCER_CERT=str(tmp_path / "both.pem")) as balancer:
        options = {"context": certificates.for_http(authority), "Host": "llm.example"}
        assert ask(balancer.ports["http"], **options).status == 200
        assert ask(balancer.ports["http"], Origin=PAGE, **options).status == 403
