"""A real Prometheus, with the shipped rules as they are, watches a server that is overloaded."""

import contextlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor

from fleet import prometheus
from http_calls import ENDLESS, sent
from server import Server, eventually, request

CLIENTS = 32


def random_ids(rng, length):
    return rng.choices(range(3, 200), k=length)


def sized_prompt(server):
    """The length of a prompt that takes this machine at least 0.1 s, and its time."""
    rng, length, seconds = random.Random("size"), 256, 0
    while seconds < 0.1:
        length += length // 2
        timings = server.generate(random_ids(rng, length), 1).timings
        seconds = timings.total_seconds - timings.queue_seconds
    return length, seconds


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

        length, alone = sized_prompt(server)
        give_up = 4 * alone
        done = threading.Event()

        def impatient(client):
            """Sends a request in each `give_up` seconds, so that all offer 8 times the capacity."""
            rng = random.Random(client)
            done.wait(give_up * client / CLIENTS)
            while not done.is_set():
                prompt = random_ids(rng, length)
                if client % 2:
                    asked = server.stub.Generate.future(request(prompt, 1), timeout=give_up)
                    done.wait(give_up)
                    asked.code()
                else:
                    with sent(server, "/v1/completions", {"prompt": prompt, "max_tokens": 1}):
                        done.wait(give_up)

        with ThreadPoolExecutor(CLIENTS) as pool, contextlib.ExitStack() as stack:
            stack.callback(done.set)
            clients = pool.map(impatient, range(CLIENTS))
            eventually(lambda: alerts().get("SardineOverloaded") == "firing")
        list(clients)
