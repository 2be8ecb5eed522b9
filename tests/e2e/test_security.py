"""API keys, TLS, what is kept apart in the prefix cache, and reloading."""

import http.client
import json
import signal
import socket
import ssl

import grpc
import openai
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

import certificates
from http_calls import connect, response, sent, wire
from server import PATIENCE, Server, attention_pb, eventually, pb, request, run, services

BOM = "\ufeff"


def bearer(key):
    return [("authorization", f"Bearer {key}")] if key else []


def grpc_code(call, message, key=None):
    try:
        call(message, metadata=bearer(key), timeout=PATIENCE)
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


def http_status(server, path, body=None, key=None):
    fields = [f"{name}: {value}" for name, value in bearer(key)]
    with sent(server, path, body, *fields) as connection, response(connection) as reply:
        assert (reply.status == 401) == ("WWW-Authenticate" in reply.headers)
        return reply.status


def reload(server, message):
    before = server.log().count(message)
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: server.log().count(message) > before)


@pytest.fixture(scope="module")
def locked(tiny_model, tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys"
    keys.write_bytes(f"{BOM}alpha\r\n\r\n# The second team.\r\n  beta".encode())
    with Server(tiny_model, "--api-key-file", keys, env={"SARDINE_API_KEY": "gamma"}) as server:
        yield server


@pytest.mark.parametrize("key", [None, "alph", "alphaa", "ALPHA", "#"])
def test_every_method_and_route_but_health_needs_a_key(locked, key):
    for module in (pb, attention_pb):
        for service in module.DESCRIPTOR.services_by_name.values():
            for method in service.methods:
                call = locked.channel.unary_unary(f"/{service.full_name}/{method.name}")
                assert grpc_code(call, b"", key) == "UNAUTHENTICATED", method.name
    for path in ("/v1/models", "/v1/models/x", "/metrics", "/tokenizer_info", "/health/../x"):
        assert http_status(locked, path, key=key) == 401
    for path in ("chat/completions", "completions", "embeddings", "rerank"):
        assert http_status(locked, f"/v1/{path}", {}, key) == 401
    assert http_status(locked, "/health", key=key) == 200
    assert http_status(locked, "/health/live", key=key) == 200
    assert locked.serving() and locked.serving("liveness")


@pytest.mark.parametrize("key", ["alpha", "beta", "gamma"])
def test_keys_from_the_file_and_the_variable_work_and_are_never_logged(locked, key):
    assert grpc_code(locked.stub.Generate, request("a"), key) == "OK"
    with openai.OpenAI(base_url=f"{locked.url}/v1", api_key=key) as client:
        assert client.models.list().data
    assert run("info", "--grpc-port", locked.port, "--api-key", key).returncode == 0
    assert key not in locked.log()


def test_reflection_needs_a_key(locked):
    def services_for(key):
        ask = [reflection_pb2.ServerReflectionRequest(list_services="")]
        call = reflection_pb2_grpc.ServerReflectionStub(locked.channel).ServerReflectionInfo
        reply = next(call(iter(ask), metadata=bearer(key), timeout=PATIENCE))
        return [service.name for service in reply.list_services_response.service]

    assert "sardine.v1.Inference" in services_for("alpha")
    with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
        services_for(None)


def test_a_body_with_no_key_is_refused_before_it_is_sent(locked):
    with connect(locked) as connection:
        connection.sendall(b"POST /tokenize HTTP/1.1\r\nHost: x\r\nContent-Length: 9999999\r\n\r\n")
        with response(connection) as reply:
            assert reply.status == 401


def test_the_prefix_cache_is_kept_apart_by_key_and_by_salt(locked):
    prompt = "a long and secret prompt " * 4
    answers = set()

    def over_grpc(key, salt):
        message = request(prompt, cache_salt=salt, logprobs=1)
        reply = locked.stub.Generate(message, metadata=bearer(key), timeout=PATIENCE)
        answers.add(reply.choices[0].SerializeToString())
        return reply.usage.cached_tokens

    def over_http(key, salt):
        body = {"prompt": prompt, "cache_salt": salt}
        call = sent(locked, "/v1/completions", body, f"Authorization: Bearer {key}")
        with call as connection, response(connection) as reply:
            return json.load(reply)["usage"]["prompt_tokens_details"]["cached_tokens"]

    for caller in [("alpha", ""), ("beta", ""), ("alpha", "x"), ("alpha", "y"), ("beta", "x")]:
        assert [over_grpc(*caller), over_grpc(*caller), over_http(*caller)] == [0, 96, 96]
    assert over_http("gamma", "z") == 0
    assert len(answers) == 1
    too_long = request("a", cache_salt="s" * 1025)
    assert grpc_code(locked.stub.Generate, too_long, "alpha") == "INVALID_ARGUMENT"


PROMPT = [7] * 200


def cached(stub, key=None, salt=""):
    message = request(PROMPT, 1, cache_salt=salt)
    return stub.Generate(message, metadata=bearer(key), timeout=PATIENCE).usage.cached_tokens


def clear(stub, key=None):
    stub.ClearCaches(pb.ClearCachesRequest(), metadata=bearer(key), timeout=PATIENCE)


def test_a_key_clears_its_own_pages_and_nothing_else(locked):
    def load():
        return locked.stub.GetLoad(pb.GetLoadRequest(), metadata=bearer("beta"), timeout=PATIENCE)

    callers = [("alpha", ""), ("alpha", "x"), ("beta", ""), ("beta", "x")]
    clear(locked.stub, "alpha")
    assert [cached(locked.stub, *caller) for caller in callers] == [0] * 4
    before = load()
    clear(locked.stub, "alpha")
    assert before.kv_cache.cached_pages - load().kv_cache.cached_pages == 2 * 12
    assert load().mask_cache.entries == before.mask_cache.entries > 0
    assert [cached(locked.stub, *caller) for caller in callers] == [0, 0, 192, 192]


def test_keys_that_only_a_gateway_checks_set_clients_apart_too(tiny):
    assert [cached(tiny.stub, key) for key in ("a", "b", None, "a")] == [0, 0, 0, 192]
    clear(tiny.stub, "b")
    assert (tiny.load().kv_cache.cached_pages, tiny.load().mask_cache.entries) == (0, 0)


@pytest.mark.parametrize("key", [None, "shared"])
def test_a_certificate_sets_a_client_apart_as_a_key_does(tiny_model, tmp_path, key):
    authority = certificates.make(tmp_path, "authority")
    own, a, b, c = (certificates.make(tmp_path, name, authority) for name in "sabc")
    flags = [*own.flags(), "--tls-client-ca", authority.cert, *(["--api-key", key] if key else [])]
    with Server(tiny_model, *flags) as server:

        def over_grpc(client, call=cached):
            credentials = certificates.for_grpc(authority, client)
            options = [("grpc.enable_http_proxy", 0)]
            with grpc.secure_channel(server.address, credentials, options) as channel:
                return call(services.InferenceStub(channel), key)

        def over_http(context, session=None):
            options = {"server_hostname": "localhost", "session": session}
            with context.wrap_socket(connect(server), **options) as connection:
                fields = [f"{name}: {value}" for name, value in bearer(key)]
                connection.sendall(wire("/v1/completions", {"prompt": PROMPT}, *fields))
                with response(connection) as reply:
                    usage = json.load(reply)["usage"]
                assert connection.session_reused == (session is not None)
                return usage["prompt_tokens_details"]["cached_tokens"], connection.session

        assert [over_grpc(a), over_grpc(b), over_grpc(a)] == [0, 0, 192]
        assert over_http(certificates.for_http(authority, a))[0] == 192
        context = certificates.for_http(authority, c)
        first, session = over_http(context)
        assert (first, over_http(context, session)[0], over_grpc(c)) == (0, 192, 192)
        over_grpc(a, clear)
        assert [over_grpc(a), over_grpc(b)] == [0, 192]


@pytest.mark.parametrize(
    "setting",
    ["API_KEY", "API_KEY_FILE", "TLS_CERT", "TLS_KEY", "TLS_CLIENT_CA", "TLS_CLIENT_CERT"],
)
def test_a_missing_secret_ends_start_up(setting, no_model):
    busy = f"--grpc-port={no_model.port}"  # So that a server that took it would end too.
    result = run("serve", "--no-model", busy, env={f"SARDINE_{setting}": ""})
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert f"SARDINE_{setting} is set and empty" in line


def test_an_empty_flag_opens_nothing_and_a_full_one_replaces_an_empty_variable(no_model):
    for flag in ("--config", "--api-key", "--api-key-file", "--tls-client-ca"):
        for words in [flag, ""], [f"{flag}=", "--no-speculation"]:
            result = run("serve", "--no-model", f"--grpc-port={no_model.port}", *words)
            assert result.returncode != 0 and flag in result.stderr
    empty = {"SARDINE_API_KEY": "", "SARDINE_MAX_SEQS": ""}
    with Server("--no-model", "--api-key=k", env=empty) as server:
        assert http_status(server, "/metrics") == 401


def test_sighup_reloads_keys_and_keeps_them_if_the_file_is_at_fault(tmp_path):
    keys = tmp_path / "keys"
    keys.write_text("old\n")
    with Server("--no-model", "--api-key-file", keys) as server:

        def admitted():
            return [
                k for k in ("old", "new", None) if http_status(server, "/metrics", key=k) == 200
            ]

        assert admitted() == ["old"]
        keys.write_text("new\n")
        reload(server, "reloaded the API keys")
        assert admitted() == ["new"]
        for text, cause in [("", "holds no key"), ("a b", "line 1")]:
            keys.write_text(text)
            reload(server, cause)
            assert admitted() == ["new"]


def test_listening_beyond_loopback_with_no_key_is_a_warning(no_model):
    assert "beyond this machine" not in no_model.log()
    # One port for both is refused after the warning, and before anything listens.
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    arguments = ["--no-model", "--host=0.0.0.0", f"--grpc-port={port}", f"--http-port={port}"]
    assert "with no API key" in run("serve", *arguments).stderr
    assert "with no TLS" in run("serve", *arguments, "--api-key=k").stderr


def reachable(server, authority, own=None):
    """Whether each of the two ports answers a new connection."""
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    credentials = certificates.for_grpc(authority, own)
    with grpc.secure_channel(server.address, credentials, options) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        by_grpc = grpc_code(check, health_pb2.HealthCheckRequest()) == "OK"
    context = certificates.for_http(authority, own)
    connection = http.client.HTTPSConnection("127.0.0.1", server.http_port, context=context)
    try:
        connection.request("GET", "/health")
        return by_grpc, connection.getresponse().status == 200
    except (ssl.SSLError, ConnectionError):
        return by_grpc, False
    finally:
        connection.close()


def test_tls_serves_both_ports_and_a_reload_breaks_no_stream(tiny_model, tmp_path):
    old, new = (certificates.make(tmp_path, name) for name in ("old", "new"))
    identity = certificates.make(tmp_path, "server", old)
    with Server(tiny_model, *identity.flags()) as server:
        assert server.url.startswith("https://")
        assert reachable(server, old) == (True, True)
        assert reachable(server, new) == (False, False)
        assert grpc_code(server.stub.Generate, request("a")) == "UNAVAILABLE"
        with sent(server, "/health") as connection, response(connection) as reply:
            assert reply.status == 400 and b"https://" in reply.read()
        secure = openai.DefaultHttpxClient(verify=certificates.for_http(old))
        with openai.OpenAI(base_url=f"{server.url}/v1", api_key="-", http_client=secure) as client:
            model = client.models.list().data[0].id
            chunks = client.completions.create(model=model, prompt="a", seed=1, stream=True)
            assert list(chunks)[-1].choices[0].finish_reason
        assert run("info", "--grpc-port", server.port, *identity.flags()).returncode == 0
        assert run("info", "--grpc-port", server.port, *new.flags()).returncode == 1

        with grpc.secure_channel(server.address, certificates.for_grpc(old)) as channel:
            stub = services.InferenceStub(channel)
            stream = stub.GenerateStream(request("a", 150_000), timeout=PATIENCE)
            next(stream)
            identity.key.write_bytes(new.key.read_bytes())
            reload(server, "not reloaded")
            assert reachable(server, old) == (True, True)
            certificates.make(tmp_path, "server", new)
            reload(server, "reloaded the certificates")
            assert reachable(server, new) == (True, True)
            assert reachable(server, old) == (False, False)
            assert stub.GetLoad(pb.GetLoadRequest(), timeout=PATIENCE).queue.running == 1
            stream.cancel()
        assert run("health", "--grpc-port", server.port, *identity.flags()).returncode == 0


def test_client_certificates_in_files_as_windows_saves_them(tmp_path):
    ours, theirs = (certificates.make(tmp_path, name) for name in ("ours", "theirs"))
    identity = certificates.make(tmp_path, "server", ours)
    trusted = tmp_path / "trusted.pem"
    for source, target in [(ours.cert, trusted), (identity.cert,) * 2, (identity.key,) * 2]:
        target.write_bytes((BOM + source.read_text().replace("\n", "\r\n")).encode())
    with Server("--no-model", *identity.flags(), "--tls-client-ca", trusted) as server:
        assert reachable(server, ours, certificates.make(tmp_path, "friend", ours)) == (True, True)
        stranger = certificates.make(tmp_path, "stranger", theirs)
        assert reachable(server, ours, stranger) == (False, False)
        assert reachable(server, ours) == (False, False)
        assert run("health", "--grpc-port", server.port, *identity.flags()).returncode == 0


def test_clients_may_have_an_authority_of_their_own_that_is_no_root(tmp_path):
    ours, root = (certificates.make(tmp_path, name) for name in ("ours", "root"))
    theirs = certificates.make(tmp_path, "theirs", root, authority=True)
    identity = certificates.make(tmp_path, "server", ours)
    friend = certificates.make(tmp_path, "friend", theirs)
    with Server("--no-model", *identity.flags(), "--tls-client-ca", theirs.cert) as server:
        assert reachable(server, ours, friend) == (True, True)
        assert reachable(server, ours, certificates.make(tmp_path, "other", root)) == (False, False)
        health = ["health", "--grpc-port", server.port, *identity.flags()]
        assert run(*health).returncode == 1
        health += ["--tls-client-cert", friend.cert]
        assert "go together" in run(*health).stderr
        assert run(*health, "--tls-client-key", friend.key).returncode == 0


def test_over_tls_a_refusal_reaches_a_client_that_is_still_sending(tmp_path):
    authority = certificates.make(tmp_path, "authority")
    flags = certificates.make(tmp_path, "server", authority).flags()
    context = certificates.for_http(authority)
    with Server("--no-model", *flags, "--api-key=k") as server:
        for key, size, status in [("wrong", 10 << 20, 401), ("k", 17 << 20, 413)] * 3:
            with context.wrap_socket(connect(server), server_hostname="localhost") as connection:
                connection.sendall(wire("/tokenize", bytes(size), f"Authorization: Bearer {key}"))
                with response(connection) as reply:
                    assert reply.status == status


def test_bad_files_are_named_before_any_port_opens(tmp_path):
    one, other = (certificates.make(tmp_path, name) for name in ("one", "other"))
    for flags, cause in [
        (["--tls-cert", one.cert], "both --tls-cert and --tls-key"),
        (["--tls-client-ca", one.cert], "both --tls-cert and --tls-key"),
        (["--tls-cert", one.key, "--tls-key", one.key], "one.key"),
        (["--tls-cert", one.cert, "--tls-key", other.key], "other.key"),
        (["--api-key-file", tmp_path / "absent"], "absent"),
    ]:
        result = run("serve", "--no-model", "--grpc-port=0", "--http-port=0", *flags)
        assert result.returncode == 1 and cause in result.stderr, result.stderr
