"""`sardine bench`, against our server and a scripted one. Times are checked in C++."""

import json
import os
import pty
import signal
import socket
import ssl
import subprocess
import sys
import threading
from xml.etree import ElementTree

import pytest

import certificates
import checkpoints
from paths import ROOT, SARDINE
from server import PATIENCE, Server, eventually, pb, run

sys.path.append(str(ROOT / "bench"))
from scripted_server import Reply, ScriptedServer, event, tokens

SMALL = ["--vocab=300", "--prompt-tokens=20", "--output-tokens=5", "--warmup=0"]


@pytest.fixture
def bench(tmp_path):
    """Gives the runs of a command that must succeed."""

    def runs(*args, **options):
        done = run("bench", *args, "--json", tmp_path / "report.json", **options)
        assert done.returncode == 0, done.stderr
        return json.loads((tmp_path / "report.json").read_text())["runs"]

    return runs


@pytest.fixture(params=["http", "grpc"])
def address_of(request):
    return lambda server: server.url if request.param == "http" else f"grpc://{server.address}"


def refusal(*args, **options):
    done = run("bench", *args, **options)
    assert done.returncode == 1, done.stdout
    return done.stderr


def test_its_counts_are_the_servers_own(bench, tiny, address_of):
    before = tiny.load().prefix_cache
    runs = bench(address_of(tiny), *SMALL, "--shared-prefix=32", "--clients=1,3", "--requests=6")
    hits = tiny.load().prefix_cache.hit_tokens - before.hit_tokens
    assert [each["clients"] for each in runs] == [1, 3]
    assert hits == sum(each["cached_tokens"] for each in runs) == 2 * 5 * 32
    for each in runs:
        assert (each["completed"], each["prompt_tokens"], each["output_tokens"]) == (6, 6 * 52, 30)
        assert each["ttft_ms"]["count"] == 6 and each["errors"] == {}
        assert 0 < each["ttft_ms"]["p50"] <= each["latency_ms"]["p50"] < 1000 * each["seconds"]


def test_it_embeds(bench, address_of, tmp_path):
    with Server(checkpoints.save_encoder(checkpoints.random_encoder(), tmp_path / "m")) as server:
        flags = ["--api=embeddings", "--batch=4", "--vocab=300", "--prompt-tokens=9"]
        (result,) = bench(address_of(server), *flags, "--requests=3")
    assert (result["completed"], result["prompt_tokens"], result["output_tokens"]) == (3, 108, 0)
    assert result["inputs"] == 12


@pytest.fixture(scope="module")
def reranker(tiny_model, tmp_path_factory):
    model = checkpoints.random_reranker(max_position_embeddings=128)
    folder = checkpoints.save_encoder(model, tmp_path_factory.mktemp("reranker"))
    with Server(f"chat={tiny_model}", f"ranker={folder}") as server:
        yield server


def test_it_reranks(bench, reranker, address_of):
    flags = ["--api=rerank", "--prompt-tokens=3", "--query-tokens=2", "--requests=3", "--seed=1"]
    (result,) = bench(address_of(reranker), *flags)
    assert (result["model"], result["completed"], result["inputs"]) == ("ranker", 3, 3 * 16)
    (best,) = bench(address_of(reranker), *flags, '--extra={"top_n": 1}')
    assert (best["completed"], best["prompt_tokens"]) == (3, result["prompt_tokens"])


def test_it_replays_rankings(bench, reranker, address_of, tmp_path):
    lines = [
        {"query": "ab", "documents": ["c", {"text": "def"}]},
        {"query": "g", "documents": ["h"]},
    ]
    (tmp_path / "lines").write_text("\n".join(map(json.dumps, lines)))
    (result,) = bench(address_of(reranker), "--api=rerank", "--file", tmp_path / "lines")
    marks = 3 * 3  # A token is a byte, and a pair has three more.
    assert (result["inputs"], result["prompt_tokens"]) == (3, len("abc abdef gh") - 2 + marks)
    assert "a query needs --api rerank" in refusal(reranker.url, "--file", tmp_path / "lines")


def test_a_ranking_may_count_its_tokens_as_jina_does_but_must_have_scores(bench):
    replies = [
        {"results": [{"index": 0, "relevance_score": 1}], "usage": {"total_tokens": 7}},
        {"results": []},
        {"data": [1, 2]},
    ]
    with ScriptedServer(lambda _: Reply([(0, json.dumps(replies.pop()).encode())])) as server:
        flags = ["--api=rerank", "--batch=2", "--query-tokens=5", "--requests=3", "--warmup=0"]
        (result,) = bench(server.url, *flags)
    assert (result["prompt_tokens"], result["errors"]) == (7, {"malformed": 2})
    sent = {(len(each["query"].split()), len(each["documents"])) for each in server.requests}
    assert sent == {(5, 2)}


def test_a_duration_sends_new_requests_until_it_is_over(bench, tiny, address_of):
    before = tiny.load().prefix_cache.hit_tokens
    (result,) = bench(address_of(tiny), *SMALL, "--clients=2", "--duration=1")
    assert result["duration"] == 1 and result["seconds"] > 0.5
    assert result["completed"] == result["requests"] == result["prompt_tokens"] / 20
    assert tiny.load().prefix_cache.hit_tokens == before
    runs = bench(address_of(tiny), *SMALL, "--rate=50,200,900", "--duration=0.1", "--requests=30")
    assert [each["completed"] for each in runs] == [5, 20, 30]


def test_a_timed_run_sends_what_a_counted_one_does(bench):
    with ScriptedServer(tokens) as server:
        bench(server.url, *SMALL, "--seed=1", "--requests=6")
        bench(server.url, *SMALL, "--seed=1", "--requests=6", "--duration=600")
    assert server.requests[:6] == server.requests[6:]


def test_a_check_fails_if_the_limits_are_missed(bench, tiny, tmp_path):
    missed, met = tmp_path / "missed.json", tmp_path / "report.json"
    load = [tiny.url, *SMALL, "--requests=4"]
    message = refusal(*load, "--check", "--max-ttft=0.001", "--json", missed)
    assert "only 0 of 4 requests met the limits, and 95% must" in message
    assert "only 0 of 4" in refusal(missed, "--check")
    assert "only to its own limits" in refusal(missed, "--check", "--max-ttft=9000")
    bench(*load, "--max-ttft=0.001")
    bench(*load)
    assert "no limits" in refusal(met, "--check")
    bench(*load, "--check", "--max-latency=600000")
    assert run("bench", met, "--check").returncode == 0
    bench(missed, *load, "--check", "--max-latency=600000")


def test_a_check_counts_a_failure_as_a_miss(bench):
    full = Reply([(0, b"full")], status=429)
    with ScriptedServer(lambda b: tokens(b) if len(server.requests) % 4 else full) as server:
        flags = [server.url, *SMALL, "--requests=4", "--check", "--max-latency=600000"]
        assert "only 3 of 4" in refusal(*flags)
        bench(*flags, "--good-share=0.75")


@pytest.mark.parametrize("scheme", ["https", "grpcs"])
def test_it_checks_the_servers_certificate_and_shows_its_own(bench, tiny_model, scheme, tmp_path):
    ours, theirs = (certificates.make(tmp_path, name) for name in ("ours", "theirs"))
    identity, friend = (certificates.make(tmp_path, name, ours) for name in ("server", "friend"))
    stranger = certificates.make(tmp_path, "stranger", theirs)

    def showing(own):
        return ["--tls-client-cert", own.cert, "--tls-client-key", own.key]

    flags = [*identity.flags(), "--tls-client-ca", ours.cert, "--api-key=a-key"]
    with Server(tiny_model, *flags) as server:
        port = server.port if scheme == "grpcs" else server.http_port
        load = [f"{scheme}://127.0.0.1:{port}", *SMALL, "--requests=3", "--api-key=a-key"]
        (result,) = bench(*load, "--tls-ca", ours.cert, *showing(friend))
        assert result["output_tokens"] == 15
        bench(*load, *showing(friend), env={"SSL_CERT_FILE": str(ours.cert)})
        for trusted in ([], ["--tls-ca", theirs.cert]):
            assert "--tls-ca" in refusal(*load, *trusted, *showing(friend))
        for shown in ([], showing(stranger)):
            assert "--tls-client-cert" in refusal(*load, "--tls-ca", ours.cert, *shown)
        assert str(ours.key) in refusal(*load, "--tls-ca", ours.key)
        assert str(stranger.key) in refusal(*load, *showing(friend)[:3], stranger.key)
        if scheme == "grpcs":
            assert "use grpcs://" in refusal(f"grpc://127.0.0.1:{port}")


def test_it_measures_the_model_that_it_names(bench, tiny_model, address_of, tmp_path):
    encoder = checkpoints.save_encoder(checkpoints.random_encoder(), tmp_path / "m")
    models = [f"chat={tiny_model}", f"embed={encoder}", f"other={tiny_model}"]
    embed = ["--api=embeddings", "--vocab=300", "--prompt-tokens=9", "--warmup=0"]

    def measured(server, *flags):
        def steps():
            load = server.stub.GetLoad
            names = ("chat", "embed", "other")
            return {
                n: load(pb.GetLoadRequest(model=n), timeout=PATIENCE).packing.steps for n in names
            }

        before = steps()
        (result,) = bench(address_of(server), *flags, "--requests=2")
        assert [name for name, count in steps().items() if count > before[name]] == [
            result["model"]
        ]
        return result["model"]

    with Server(*models) as server:
        assert measured(server, *embed) == "embed"
        assert measured(server, *SMALL) == "chat"
        assert measured(server, *SMALL, "--model=other") == "other"
        assert measured(server, *SMALL, '--extra={"model": "other"}') == "other"
    with Server(*models[1:], models[0]) as server:
        assert measured(server, *SMALL) == "other"


def test_no_run_is_served_from_the_cache_of_an_earlier_one(bench, tiny):
    both = [tiny.url, f"grpc://{tiny.address}", *SMALL, "--requests=2", "--seed=1"]
    assert [each["cached_tokens"] for each in bench(*both) + bench(*both)] == [0] * 4
    warm = bench(*both, '--extra={"cache_salt": "warm"}')
    assert [each["cached_tokens"] for each in warm] == [0, 2 * 16]


def test_it_replays_sharegpt_through_the_chat_template(bench, smollm, address_of, tmp_path):
    turns = [
        {"from": "human", "value": "Name a fish."},
        {"from": "gpt", "value": "A sardine, say."},
    ]
    (tmp_path / "chats.json").write_text(json.dumps([{"conversations": turns}] * 2, indent=1))
    with Server(smollm) as server:
        (result,) = bench(address_of(server), "--file", tmp_path / "chats.json", "--warmup=0")
    assert (result["completed"], result["output_tokens"]) == (2, 6)
    assert result["prompt_tokens"] > 2 * 20  # With the template's system prompt.


def test_a_refusal_by_the_server_is_named(tiny, address_of):
    message = refusal(address_of(tiny), "--vocab=100000")
    assert "in the warm-up, 3 failed with" in message
    assert "http_400" in message or "grpc_invalid_argument" in message


def test_an_unreachable_server_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        for scheme in ("http", "grpc"):
            assert f"{scheme}://{address}" in refusal(f"{scheme}://{address}")


def test_an_address_that_cannot_be_used_is_refused_before_any_request():
    with ScriptedServer(tokens) as server:
        address = server.url.removeprefix("http://")
        for start in ("http://me:hunter2", "grpc://me:hunter2", "http://me:hunter2#x"):
            message = refusal(f"{start}@{address}")
            assert "may hold no password" in message and "hunter2" not in message
        for odd in (address, f"ftp://{address}", f"grpc://{address}/v1", "http://"):
            assert "is no saved report, and no http://" in refusal(odd)
    assert server.requests == []


def test_a_seed_repeats_the_requests(bench):
    def sent(seed):
        with ScriptedServer(tokens) as server:
            bench(server.url, "--prompt-tokens=uniform:3,9", "--requests=4", f"--seed={seed}")
        return server.requests

    assert sent(1) == sent(1) != sent(2)
    assert len({tuple(body["prompt"]) for body in sent(1)}) == 3 + 4


def test_an_open_loop_does_not_wait_for_replies(bench):
    everyone = threading.Barrier(50, timeout=PATIENCE)

    def script(body):
        everyone.wait()
        return tokens(body)

    with ScriptedServer(script) as server:
        (result,) = bench(server.url, *SMALL, "--rate=500", "--burstiness=0.3", "--requests=50")
    assert result["completed"] == 50


def test_errors_are_counted_by_kind(bench, tmp_path):
    token = (0, event(choices=[{"text": "a"}]))
    replies = {
        "http_429": Reply([(0, b'{"error": {"message": "slow down"}}')], status=429),
        "cut": Reply([token], cut=True),
        "stream_error": Reply([token, (0, event(error={"message": "lost"}))]),
        "malformed": Reply([(0, b"<html>")]),
        "timeout": Reply([token, (PATIENCE, b"\n")]),
    }
    lines = [json.dumps({"prompt": kind, "max_tokens": 2}) for kind in [*replies, "fine", "cut"]]
    (tmp_path / "lines").write_text("\ufeff" + "\r\n\r\n".join(lines))
    with ScriptedServer(lambda body: replies.get(body["prompt"]) or tokens(body)) as server:
        flags = ["--warmup=0", "--clients=7", "--timeout=3", "--max-latency=60000"]
        (result,) = bench(server.url, "--file", tmp_path / "lines", *flags)
    assert result["errors"] == dict.fromkeys(replies, 1) | {"cut": 2}
    assert result["error_messages"]["http_429"] == "slow down"
    assert (result["completed"], result["good"], result["output_tokens"]) == (1, 1, 2)


def test_a_sweep_marks_its_best_rate(bench):
    with ScriptedServer(tokens) as server:
        runs = bench(server.url, *SMALL, "--sweep", "--max-ttft=60000", "--requests=10")
    assert runs[0]["rate"] is None
    assert [each["rate"] for each in runs if each["best"]] == [max(r["rate"] for r in runs[1:])]


def test_a_page_joins_reports_and_keeps_text_as_text(bench, tmp_path):
    hostile = '<script>alert("x")</script>&'
    failure = Reply([(0, hostile.encode())], status=500)
    with ScriptedServer(lambda b: failure if len(server.requests) == 2 else tokens(b)) as server:
        bench(server.url, *SMALL, "--clients=1,2", "--requests=4", "--label", hostile)
        saved, page = tmp_path / "report.json", tmp_path / "page.html"
        runs = bench(saved, server.url, *SMALL, "--rate=100,200", "--requests=4", "--html", page)
    assert [each["label"] for each in runs] == [hostile] * 2 + [server.url] * 2
    root = ElementTree.parse(page).getroot()
    assert f"1 failed with http_500: {hostile}" in "".join(root.itertext())
    assert len(list(root.iter("tr"))) == 1 + 4 and len(list(root.iter("polyline"))) > 20
    for element in root.iter():
        assert element.tag != "script" and not {"src", "href"} & set(element.attrib)


def test_adding_to_a_report_keeps_its_series_apart_and_survives_a_full_disk(bench, tmp_path):
    saved = tmp_path / "report.json"
    with ScriptedServer(tokens) as server:
        bench(server.url, server.url, *SMALL, "--label=a", "--label=a (2)")
        assert "several labels" in refusal(saved, server.url, "--label=x", "--label=y")
        runs = bench(saved, saved, server.url, *SMALL, "--label=b")
    assert len({each["label"] for each in runs}) == 5 and runs[-1]["label"] == "b"
    before = saved.read_bytes()
    done = run("--fsize=1000", SARDINE, "bench", saved, "--json", saved, program="prlimit")
    assert done.returncode == 1 and "File too large" in done.stderr
    assert saved.read_bytes() == before and list(tmp_path.iterdir()) == [saved]


def test_a_key_goes_over_tls_and_stays_out_of_the_report(bench, tmp_path):
    certificate, private = tmp_path / "certificate", tmp_path / "private"
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test"
    make += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-out", certificate, "-keyout", private], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, private)
    key = "a-secret-key"
    failure = Reply([(0, f"{key} is over its quota".encode())], status=403)
    with ScriptedServer(lambda b: tokens(b) if server.requests[1:] else failure, tls) as server:
        assert "SSL_CERT_FILE" in refusal(server.url)
        env = {"OPENAI_API_KEY": key, "SSL_CERT_FILE": str(certificate)}
        (result,) = bench(server.url, *SMALL, env=env)
    assert server.keys == {f"Bearer {key}"}
    assert result["error_messages"] == {"http_403": "[key] is over its quota"}


def test_an_interruption_keeps_what_has_finished(tmp_path):
    stall = Reply([(PATIENCE, b"\n")])
    terminal, far_end = pty.openpty()
    with ScriptedServer(lambda body: stall if server.requests[3:] else tokens(body)) as server:
        command = [SARDINE, "bench", server.url, *SMALL, f"--json={tmp_path / 'report.json'}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=far_end) as process:
            eventually(lambda: b"] 3/16" in os.read(terminal, 4096))  # The progress bar.
            process.send_signal(signal.SIGINT)
            assert b"13 unfinished" in process.communicate(timeout=PATIENCE)[0]
    os.close(terminal)
    os.close(far_end)
    assert process.returncode == 1
    assert json.loads((tmp_path / "report.json").read_text())["runs"][0]["completed"] == 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--file=lines", "lines:3"),
        ("--file=missing", "missing"),
        ("--file=lines --json=lines", "reads or writes it already"),
        ("--html=missing/page.html", "missing/page.html"),
        ("--sweep", "--sweep needs a limit"),
        ("--check", "--check needs a limit"),
        ("--duration=0", "--duration must be from"),
        ("--duration=86400 --rate=100 --warmup=0", "a shorter --duration"),
        ("--query-tokens=3", "needs --api rerank"),
        ("--api=rerank --max-ttft=9", "rerank has no output tokens"),
        ("--api=rerank --file=lines", 'lines:1: --api rerank needs a "query"'),
        ("--api=rerank --file=lines --batch=2", "no --batch"),
        ("--api=rerank --query-tokens=4000000 --requests=99 --warmup=0", "fewer --requests"),
        ("--tls-ca=lines", "need an https:// or grpcs:// address"),
        ("--tls-client-cert=lines", "go together"),
        ("--clients=0", "--clients must be from 1"),
        ("--rate=nan", "--rate must be from"),
        ("--prompt-tokens=uniform:9,1", "--prompt-tokens must be"),
        ("--extra=[]", "--extra must be a JSON object"),
        ("--prompt-tokens=4000000 --requests=1000000 --warmup=0", "fewer --requests"),
    ],
)
def test_bad_input_is_named_before_anything_is_sent(flags, message, tmp_path):
    (tmp_path / "lines").write_text('{"prompt": "a"}\n\n{"prompt": 3}\n')
    with ScriptedServer(tokens) as server:
        assert message in refusal(server.url, *flags.split(), cwd=tmp_path)
    assert server.requests == []


def test_a_report_of_version_1_opens():
    done = run("bench", ROOT / "tests/server/bench/report_version_1.json")
    assert done.returncode == 0, done.stderr
    assert "saved, 2 clients: 4 of 4 requests" in done.stdout and "TTFT" in done.stdout
