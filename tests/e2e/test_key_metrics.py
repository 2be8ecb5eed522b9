"""What metrics and the log say about each key, and about requests that get no answer."""

import json
import re

import grpc
import pytest

import certificates
from daemons import output
from http_calls import ENDLESS, call, connect, response, sent, wire
from scrape import Scrape
from server import PATIENCE, Server, eventually, request, run
from test_security import bearer, http_status, reload

OUTCOMES = ["completed", "refused", "expired", "abandoned", "interrupted", "failed"]
PATH = "/v1/completions"


def complete(server, key, prompt_tokens=1, max_tokens=1):
    body = {"prompt": [7] * prompt_tokens, "max_tokens": max_tokens, "ignore_eos": True}
    assert http_status(server, PATH, body, key) == 200


def by_name(series, name, **labels):
    """The series that are not zero."""
    names = {sample.labels["key_name"] for sample in series.samples if sample.name == name}
    return {key: value for key in names if (value := series(name, key_name=key, **labels))}


def test_tokens_are_counted_by_a_name_that_shows_no_key(tiny_model, tmp_path):
    keys = tmp_path / "keys"
    lines = ["# Teams.", "secret-a name=search", "secret-b", "secret-c\tname=search"]
    keys.write_text("\r\n".join([*lines, "secret-d", "secret-d  name=ann@example.com "]))
    with Server(tiny_model, "--api-key-file", keys, "--api-key=secret-e") as server:
        complete(server, "secret-a", 10, 1)
        complete(server, "secret-b", 20, 2)
        complete(server, "secret-d", 40, 4)
        complete(server, "secret-e", 50, 5)
        message = request([7] * 30, 3, n=2)
        server.stub.Generate(message, metadata=bearer("secret-c"), timeout=PATIENCE)
        series = Scrape(server, "secret-a")
        prompts = {"search": 40, "line:3": 20, "ann@example.com": 40, "(api-key)": 50}
        assert by_name(series, "sardine_key_prompt_tokens_total") == prompts
        generated = {"search": 7, "line:3": 2, "ann@example.com": 4, "(api-key)": 5}
        assert by_name(series, "sardine_key_generation_tokens_total") == generated
        assert series("sardine_key_queue_time_seconds_count", key_name="search") == 2
        assert "secret" not in series.text + server.log()

        keys.write_text("secret-b name=ads\nsecret-f name=search\n")
        reload(server, "reloaded the API keys")
        complete(server, "secret-b")
        complete(server, "secret-f")
        assert http_status(server, PATH, {}, "secret-a") == 401
        series = Scrape(server, "secret-b")
        prompts |= {"ads": 1, "search": 41}
        assert by_name(series, "sardine_key_prompt_tokens_total") == prompts
        assert run("info", "--grpc-port", server.port, "--api-key-file", keys).returncode == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ann secret", "line 1 must be one key"),
        ("secret name = ann", "line 1 must be one key"),
        ("secret name=", "line 1 must have a name"),
        ('# One.\nsecret name=a"b', "line 2 must have a name"),
        ("secret name=line:1", "line 1 must have a name"),
        (f"secret name={'a' * 65}", "line 1 must have a name"),
        ("secret name=a\nsecret name=b", "line 2 gives a key a second name"),
        ("other name=secret\nsecret", "line 1 has a key for a name"),
        ("other name=secret-too", "line 1 has a key for a name"),
    ],
)
def test_a_doubtful_name_ends_start_up(text, cause, tmp_path, no_model):
    (tmp_path / "keys").write_text(text)
    busy = f"--grpc-port={no_model.port}"  # So that a server that took it would end too.
    flags = ["--api-key-file", tmp_path / "keys", "--api-key=secret-too"]
    result = run("serve", "--no-model", busy, *flags)
    assert result.returncode == 1 and cause in result.stderr and "secret" not in result.stderr


def test_a_key_may_look_like_a_name(tmp_path):
    (tmp_path / "keys").write_text("name=ann\nkey,name=bob\n")
    with Server("--no-model", "--api-key-file", tmp_path / "keys") as server:
        keys = ["name=ann", "key,name=bob", "ann", "key,"]
        assert [http_status(server, "/metrics", key=key) for key in keys] == [200, 200, 401, 401]


def test_names_past_the_limit_are_counted_together(tiny_model, tmp_path):
    (tmp_path / "keys").write_text("".join(f"key{i}\n" for i in range(260)))
    with Server(tiny_model, "--api-key-file", tmp_path / "keys") as server:
        for i in [*range(260), 0]:
            complete(server, f"key{i}")
        series = Scrape(server, "key0")
        expected = {f"line:{i + 1}": 1 for i in range(256)} | {"line:1": 2, "(others)": 4}
        assert by_name(series, "sardine_key_requests_total", outcome="completed") == expected
        assert by_name(series, "sardine_key_requests_waiting") == {}


def test_a_certificate_is_named_by_its_fingerprint(tiny_model, tmp_path):
    authority = certificates.make(tmp_path, "authority")
    own, client = (certificates.make(tmp_path, name, authority) for name in ("server", "client"))
    shown = output("openssl", "x509", "-in", client.cert, "-noout", "-fingerprint", "-sha256")
    fingerprint = shown.split("=")[1].replace(":", "").lower()
    with Server(tiny_model, *own.flags(), "--tls-client-ca", authority.cert) as server:

        def over_http(*message):
            context = certificates.for_http(authority, client)
            with context.wrap_socket(connect(server), server_hostname="localhost") as connection:
                connection.sendall(wire(*message))
                with response(connection) as reply:
                    return reply.read().decode()

        over_http(PATH, {"prompt": [7] * 5, "max_tokens": 1})
        credentials = certificates.for_grpc(authority, client)
        options = [("grpc.enable_http_proxy", 0)]
        with grpc.secure_channel(server.address, credentials, options) as channel:
            generate = channel.unary_unary("/sardine.v1.Inference/Generate")
            generate(request([7] * 6).SerializeToString(), timeout=PATIENCE)
        line = r'^sardine_key_prompt_tokens_total{.*key_name="cert:(\w+)"} (\d+)'
        assert re.findall(line, over_http("/metrics"), re.MULTILINE) == [(fingerprint[:12], "11")]


def test_requests_that_get_no_answer_are_counted_and_logged(tiny_model):
    """One stream holds the only place, so that the others end while they wait."""
    with Server(tiny_model, "--max-seqs=1", "--max-queue=1", "--log-format=json") as server:
        expected = dict.fromkeys(OUTCOMES, 0)
        codes = []

        def waiting():
            return Scrape(server)("sardine_key_requests_waiting", key_name="(none)")

        def ends(outcome, protocol, code, *, waits):
            def logged():
                lines = map(json.loads, server.log().split("\n")[:-1])
                return [(line["protocol"], line["code"]) for line in lines if "code" in line]

            expected[outcome] += 1
            codes.append((protocol, code))
            eventually(lambda: len(logged()) == len(codes))
            assert logged() == codes
            series = Scrape(server)
            assert {
                o: series("sardine_key_requests_total", outcome=o) for o in OUTCOMES
            } == expected
            responses = series("sardine_responses_total", protocol=protocol, code=code)
            assert responses == codes.count((protocol, code))
            assert series("vllm:request_queue_time_seconds_count") == waits
            assert series("sardine_key_queue_time_seconds_count") == waits

        with sent(server, PATH, ENDLESS | {"stream": True}) as first, response(first) as reply:
            assert reply.readline().startswith(b"data: ")
            assert waiting() == 0
            assert call(server, PATH, {"prompt": "a", "max_tokens": 10**6})[0] == 400
            ends("failed", "http", "400", waits=1)

            with sent(server, PATH, ENDLESS | {"stream": True}):
                eventually(waiting)
                assert call(server, PATH, ENDLESS)[0] == 429
                ends("refused", "http", "429", waits=1)
            ends("abandoned", "http", "499", waits=2)

            stream = server.stream("a", ENDLESS["max_tokens"])
            eventually(waiting)
            stream.cancel()
            ends("abandoned", "grpc", "CANCELLED", waits=3)
        ends("interrupted", "http", "499", waits=3)

        stream = server.stream("a", ENDLESS["max_tokens"])
        next(stream)
        stream.cancel()
        ends("interrupted", "grpc", "CANCELLED", waits=4)

        with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):
            list(server.stub.GenerateStream(request("a", ENDLESS["max_tokens"]), timeout=2))
        ends("expired", "grpc", "DEADLINE_EXCEEDED", waits=5)
        assert waiting() == 0
