"""A real Prometheus, with the shipped rules as they are, watches a server that is overloaded."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

from fleet import prometheus
from http_calls import ENDLESS, sent
from server import Server, eventually, request

CLIENTS = 16
GIVE_UP = 0.3  # Seconds.


def test_overload_fires_an_alert_and_closing_streams_does_not(tiny_model, tmp_path):
    with (
        Server(tiny_model, "--threads=1") as server,
        prometheus(tmp_path, [server.http_port]) as watcher,
    ):

        def alerts():
            found = watcher.ask("alerts")["alerts"]
            return {alert["labels"]["alertname"]: alert["state"] for alert in found}

        def evaluated():
            return watcher.ask("rules")["groups"][0]["lastEvaluation"]

        def close_streams(count):
            for _ in range(count):
                stream = server.stream("a", ENDLESS["max_tokens"])
                next(stream)
                stream.cancel()

        close_streams(1)
        eventually(lambda: watcher.query('sardine_key_requests_total{outcome="interrupted"} == 1'))
        close_streams(100)
        eventually(lambda: watcher.query("increase(sardine_key_requests_total[5m]) >= 100"))
        before = evaluated()
        eventually(lambda: evaluated() != before)
        assert alerts() == {}

        done = threading.Event()

        def impatient(client):
            while not done.is_set():
                if client % 2:
                    server.stub.Generate.future(request("a", 20_000), timeout=GIVE_UP).code()
                    done.wait(GIVE_UP / 3)
                else:
                    with sent(server, "/v1/completions", ENDLESS):
                        done.wait(GIVE_UP)

        with ThreadPoolExecutor(CLIENTS) as pool, contextlib.ExitStack() as stack:
            stack.callback(done.set)
            clients = pool.map(impatient, range(CLIENTS))
            eventually(lambda: alerts().get("SardineOverloaded") == "firing")
            assert alerts()["SardineTimingOut"] == "pending"
        list(clients)
