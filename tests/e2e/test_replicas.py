"""Replicas behind a real HAProxy, scraped by a real Prometheus, with the shipped settings.

The clients use gRPC and HTTP, streamed and not, and never retry. Each replica has a different
--max-batch-tokens, so equal bits show that packing changes no answer.
"""

import contextlib
import json
import math
import re
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import yaml

import certificates
from daemons import get
from fleet import DOCKER, REPLICAS, Fleet
from fleet_clients import PROMPT, Grpc, Http, Reader
from server import PATIENCE, eventually

CLIENTS = (Grpc, Http)
CALLS = [(kind, streamed) for kind in CLIENTS for streamed in (False, True)]


@pytest.fixture(scope="module")
def fleet(tiny_model, tmp_path_factory):
    with Fleet(tiny_model, tmp_path_factory.mktemp("fleet")) as fleet:
        for index in REPLICAS:
            fleet.start(index)
        fleet.balancer = fleet.add_balancer(tmp_path_factory.mktemp("haproxy"))
        fleet.prometheus = fleet.add_prometheus()
        yield fleet


@pytest.fixture(autouse=True)
def whole_and_at_rest(fleet):
    for index in REPLICAS:
        if fleet.replicas[index].process.poll() is not None:
            fleet.start(index)
    fleet.balancer.wait_for("status", "UP")
    fleet.balancer.wait_for("scur", "0")
    eventually(lambda: not any(map(fleet.running, REPLICAS)))


@pytest.fixture
def connect(fleet):
    """Gives a client of the balancer, or of one replica."""
    with contextlib.ExitStack() as clients:

        def connect(kind, index=None):
            port = fleet.balancer.ports[kind.protocol]
            if index is not None:
                port = (
                    fleet.replicas[index].port if kind is Grpc else fleet.replicas[index].http_port
                )
            return clients.enter_context(kind(port))

        yield connect


@pytest.fixture
def occupy(fleet, connect):
    """Starts an endless request through the balancer, and notes which replica took it."""
    channel = connect(Grpc)  # All calls share it, so it is calls that are balanced.
    with contextlib.ExitStack() as readers:

        def occupy(kind, streamed=True, **fields):
            before = list(map(fleet.running, REPLICAS))
            reader = Reader(channel if kind is Grpc else connect(Http), streamed, **fields)
            readers.callback(reader.close)
            (reader.replica,) = eventually(
                lambda: [index for index in REPLICAS if fleet.running(index) > before[index]]
            )
            if streamed:
                goes_on(reader)
            return reader

        yield occupy


def goes_on(reader):
    seen = reader.parts
    eventually(lambda: reader.parts > seen or not reader.is_alive())
    assert reader.is_alive(), reader.error


def bits(answer):
    fingerprint, logprobs = answer
    assert fingerprint and len(set(logprobs)) == 24
    return fingerprint, struct.pack("24f", *logprobs)


def test_every_replica_gives_the_same_bits(connect):
    answers = {
        bits(connect(kind, index).answer(streamed))
        for index in (*REPLICAS, None)
        for kind, streamed in CALLS
    }
    assert len(answers) == 1


@pytest.mark.parametrize(("kind", "streamed"), CALLS)
def test_work_goes_to_the_least_busy_and_ends_when_its_client_leaves(fleet, occupy, kind, streamed):
    readers = [occupy(kind, streamed) for _ in REPLICAS]
    assert sorted(reader.replica for reader in readers) == list(REPLICAS)
    reader = readers[0]
    freed = reader.replica
    for _ in range(2):  # Taking turns would not choose it twice.
        reader.close()
        eventually(lambda: fleet.running(freed) == 0)
        fleet.balancer.wait_for("scur", "0", [freed])
        reader = occupy(kind, streamed)
        assert reader.replica == freed


def test_a_rolling_restart_fails_no_request(fleet, connect):
    expected = bits(connect(Grpc).answer())
    stop = threading.Event()

    def load(client, streamed):
        answered = 0
        while not stop.is_set():
            assert bits(client.answer(streamed)) == expected
            answered += 1
        return answered

    def wait_until_used(index):
        before = fleet.balancer.column("hrsp_2xx", index)

        def used():
            for client in filter(lambda client: client.done(), clients):
                client.result()
            now = fleet.balancer.column("hrsp_2xx", index)
            return all(int(now[protocol]) > int(before[protocol]) + 4 for protocol in before)

        eventually(used)

    retries = fleet.balancer.retries()
    with ThreadPoolExecutor(2 * len(CALLS)) as pool:
        try:
            clients = [pool.submit(load, connect(kind), streamed) for kind, streamed in 2 * CALLS]
            for index in REPLICAS:
                wait_until_used(index)
                fleet.replicas[index].process.terminate()
                assert fleet.replicas[index].process.wait(PATIENCE) == 0
                fleet.start(index)
                wait_until_used(index)
        finally:
            stop.set()
    answered = [client.result() for client in clients]
    print(f"{sum(answered)} requests")
    assert all(answered)
    assert fleet.balancer.retries() == retries, "the balancer had to hide a failure"


def test_the_streams_of_a_replica_that_drains_go_on(fleet, connect, occupy):
    fleet.kill(0)
    fleet.start(0, drain_delay=0)
    fleet.balancer.wait_for("status", "UP")
    readers = [occupy(kind) for kind in CLIENTS for _ in REPLICAS]
    own = [reader for reader in readers if reader.replica == 0]
    assert len(own) == len(CLIENTS)
    fleet.replicas[0].process.terminate()
    fleet.balancer.wait_for("status", "DOWN", [0])
    assert fleet.balancer.column("scur", 0) == {"http": "1", "grpc": "1"}
    for reader in own:
        goes_on(reader)
        reader.close()
    assert fleet.replicas[0].process.wait(PATIENCE) == 0


def test_a_replica_that_is_killed_takes_only_its_own_streams(fleet, connect, occupy):
    clients = [(connect(kind), streamed) for kind, streamed in CALLS]
    # This also leaves connections open to every replica.
    (expected,) = {bits(client.answer(streamed)) for client, streamed in 3 * clients}
    fleet.balancer.wait_for("scur", "0")
    eventually(lambda: not any(map(fleet.running, REPLICAS)))
    readers = [occupy(kind) for kind in CLIENTS for _ in REPLICAS]
    own = [reader for reader in readers if reader.replica == 1]
    assert len(own) == len(CLIENTS)
    fleet.kill(1)
    for reader in own:
        reader.join(PATIENCE)
        assert reader.error, "a stream that is cut must not look whole"
    # Until its checks fail, the dead replica is the least busy, and so the first choice.
    for client, streamed in 3 * clients:
        assert bits(client.answer(streamed)) == expected
    fleet.balancer.wait_for("status", "DOWN", [1])
    for reader in set(readers) - set(own):
        goes_on(reader)


def test_a_call_that_comes_just_as_a_replica_dies_goes_to_another(fleet, connect):
    """HAProxy may see either first, so it takes several deaths."""
    for _ in range(6):
        clients = [connect(Grpc) for _ in REPLICAS]
        (expected,) = {bits(client.answer()) for client in clients for _ in range(4)}
        with ThreadPoolExecutor(len(clients)) as pool:
            with fleet.balancer.frozen():
                answers = [pool.submit(client.answer) for client in clients]
                time.sleep(0.05)  # For them to be sent. If they are not, it only shows less.
                fleet.kill(1)
            assert {bits(answer.result()) for answer in answers} == {expected}
        fleet.start(1)
        fleet.balancer.wait_for("status", "UP")


def test_a_request_with_no_answer_yet_moves_from_a_replica_that_is_killed(fleet, occupy):
    reader = occupy(Http, streamed=False, user="x" * (14 << 10))
    fleet.kill(reader.replica)
    others = set(REPLICAS) - {reader.replica}
    eventually(lambda: any(map(fleet.running, others)) or not reader.is_alive())
    assert reader.is_alive()


def test_a_large_request_fails_with_its_replica(fleet, occupy):
    reader = occupy(Http, streamed=False, user="x" * (16 << 10))
    fleet.kill(reader.replica)
    reader.join(PATIENCE)
    assert reader.error.args == (502,)


def test_a_grpc_call_fails_with_its_replica(fleet, occupy):
    reader = occupy(Grpc, streamed=False)
    fleet.kill(reader.replica)
    reader.join(PATIENCE)
    assert reader.error.code() == grpc.StatusCode.UNAVAILABLE


def test_a_refusal_reaches_the_client_and_is_not_tried_again(fleet, connect, occupy):
    for _ in range(2 * len(REPLICAS)):
        occupy(Http, n=3)
    retries = fleet.balancer.retries()
    status, body = connect(Http).post(prompt="a", n=3)  # A replica holds eight.
    assert status == 429, body
    assert fleet.balancer.retries() == retries


def test_the_balancer_takes_large_requests_and_hides_metrics_but_adds_no_key(fleet, connect):
    status, body = connect(Http).post(prompt="a", max_tokens=1, user="x" * (4 << 20))
    assert status == 200, body
    assert get(fleet.balancer.ports["http"], "/v1/models")[0] == 401
    assert get(fleet.balancer.ports["http"], "/metrics")[0] == 404
    assert get(fleet.balancer.ports["http"], "/steps")[0] == 404
    assert get(fleet.balancer.ports["http"], "/")[0] == 200


def test_the_balancer_speaks_tls(fleet, connect, tmp_path):
    authority = certificates.make(tmp_path, "authority")
    own = certificates.make(tmp_path, "balancer", authority)
    pem = tmp_path / "both.pem"
    pem.write_text(own.cert.read_text() + own.key.read_text())
    balancer = fleet.add_balancer(tmp_path, BALANCER_CERT=str(pem))
    for kind, streamed in CALLS:
        with kind(balancer.ports[kind.protocol], authority) as client:
            assert client.answer(streamed) == connect(kind).answer(streamed)


def dashboard():
    text = (DOCKER / "grafana/dashboards/sardine.json").read_text()
    return json.loads(text.replace("$model", ".*").replace("$__rate_interval", "1m"))


def test_every_query_of_the_dashboard_has_a_value(fleet, connect):
    targets = [target for panel in dashboard()["panels"] for target in panel["targets"]]
    client = connect(Http)

    def has_value(target):
        labels = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
        return any(
            labels <= set(series["metric"]) and math.isfinite(float(series["value"][1]))
            for series in fleet.prometheus.query(target["expr"])
        )

    def all_found():
        client.post(prompt=PROMPT, max_tokens=200, ignore_eos=True, temperature=0)
        targets[:] = [target for target in targets if not has_value(target)]
        return not targets

    with contextlib.suppress(AssertionError):
        eventually(all_found)
    assert not targets
    _, models = dashboard()["templating"]["list"]
    selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", models["query"]).groups()
    assert len(fleet.prometheus.ask(f"label/{label}/values", **{"match[]": selector})) == 1


def test_every_alert_and_the_autoscaler_find_their_series(fleet):
    (group,) = fleet.prometheus.ask("rules")["groups"]
    adapter = yaml.safe_load((DOCKER / "kubernetes/monitoring/adapter-values.yaml").read_text())
    queries = [rule["query"] for rule in group["rules"]]
    queries += [rule["seriesQuery"] for rule in adapter["rules"]["custom"]]
    for query in queries:
        selectors = re.findall(r"[\w:]*{.*?}", query)
        assert selectors, query
        groups = ",".join(re.findall(r"by \((.*?)\)", query))
        for selector in selectors:
            found = eventually(lambda selector=selector: fleet.prometheus.query(selector))
            assert set(re.findall(r"\w+", groups)) <= set(found[0]["metric"]), query


def test_prometheus_sees_the_work_and_the_death_of_a_replica(fleet, connect, occupy):
    def shows(query, expected):
        def values():
            return [float(series["value"][1]) for series in fleet.prometheus.query(query)]

        eventually(lambda: values() == [expected])

    fleet.kill(*REPLICAS)
    shows("sum(up)", 0)
    for index in REPLICAS:
        fleet.start(index)
    fleet.balancer.wait_for("status", "UP")
    tokens = sum(len(connect(kind).answer(streamed)[1]) for kind, streamed in CALLS)
    shows("sum(vllm:generation_tokens_total)", tokens)
    shows('sum(sardine_responses_total{code="200"})', 2)
    for _ in REPLICAS:
        occupy(Http)
    shows("count(vllm:num_requests_running == 1)", 3)
    fleet.kill(2)
    shows("sum(up)", 2)
    shows("sum(sardine_ready)", 2)
