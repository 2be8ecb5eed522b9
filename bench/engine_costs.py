"""What speculation gains and costs, and what the server spends on anything but the model.

speculation: two servers, with it on and off, take turns at copying a prompt and at writing 1 or 16
essays, greedy or at temperature 1 and top-p 0.9, and at writing code. With --draft-model, the first
server has that too. Time runs from the first token, and the answers must be equal.
Where next to nothing is drafted, the ratio shows the host's noise.

overhead: perf profiles 64 sampled streams over gRPC, with 100 and with 1,000 more waiting. Shares
are of a step's time. Scheduling and streaming have threads of their own, and count as if the whole
step waited for them. It then profiles one greedy stream, for how long the model's threads wait.
"""

import argparse
import os
import random
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from figures import spread
from servers import PROGRAM, TIMEOUT, Sardine

PASSAGE = (
    "The harbour at Port Ellen opens at dawn, when eleven boats bring in sardines, mackerel and"
    " hake. The catch is weighed on the quay, packed in ice and sold before noon to buyers from"
    " the towns inland. In winter the fleet stays close to the coast, and the crews spend their"
    " afternoons mending nets in the old customs house. A cannery once stood at the end of the"
    " pier, but it closed after the great storm, and its chimney now guides the ferry through the"
    " narrow channel. Visitors who come in August can watch the blessing of the boats, which ends"
    " with a supper of grilled fish, bread and cider for the whole village."
)
COPY = f"Here is a text.\n\n{PASSAGE}\n\nHere is the same text again.\n\nThe harbour"
TOPICS = [
    *("tides", "bread", "glaciers", "chess", "violins", "bees", "bridges", "coffee"),
    *("comets", "maps", "silk", "volcanoes", "clocks", "olives", "railways", "whales"),
]
TASKS = ["merges overlapping intervals", "parses a CSV line", "finds the shortest path in a graph"]
SAMPLED = {"temperature": 1, "top_p": 0.9}
STREAMS = 64
# Seconds. The server refuses a request that would miss its deadline, as most of a long queue would.
NO_HURRY = 10**6

# Symbols of the threads that run the model. Whatever any other thread does counts too.
PARTS = {
    "sampling": r"Sample|Survey|ExpSum|SumFrom|FindBetween|MaxOf|AllFinite|UniformOf|AdjustLogits",
    "planning": r"Prepare|Plan|BeginStep|Executor|PagesOfRows",
}
WORKER = r"ThreadPool::(SpinForTasks|Join|Work)\b"  # The leading thread never runs these.
FETCHING = r"ThreadPool::FetchAhead"
WAITING = r"ThreadPool::(?!FetchAhead)|sched|yield|futex|syscall|task_switch"
ELSEWHERE = "scheduling and streaming"

Request = dict[str, Any]


def essay(topic: str) -> Request:
    content = f"Write a long essay about {topic}."
    return {"chat": {"messages": [{"role": "user", "content": content}]}}


def program(turn: int) -> Request:
    content = f"Write a Python function that {TASKS[turn % len(TASKS)]}, with tests."
    return {"chat": {"messages": [{"role": "user", "content": content}]}}


def send(server: Sardine, request: Request, tokens: int, timeout: float = TIMEOUT) -> Any:
    message = server.pb.GenerateRequest(
        **request, stopping={"max_tokens": tokens, "ignore_eos": True}
    )
    return server.stub.GenerateStream(message, timeout=timeout)


def load(server: Sardine) -> Any:
    return server.stub.GetLoad(server.pb.GetLoadRequest(), timeout=TIMEOUT)


def decode(server: Sardine, requests: list[Request], tokens: int) -> tuple[float, list[list[int]]]:
    """Tokens a second from the first token on, and the tokens."""

    def follow(request: Request) -> tuple[float, list[int]]:
        first = 0.0
        ids: list[int] = []
        for delta in send(server, request, tokens):
            first = first or time.perf_counter()
            ids += delta.choices[0].token_ids
        return first, ids

    with ThreadPoolExecutor(len(requests)) as pool:
        firsts, outputs = zip(*pool.map(follow, requests), strict=True)
    return len(requests) * (tokens - 1) / (time.perf_counter() - min(firsts)), list(outputs)


def speculation(start: Callable[..., Sardine], rounds: int, draft_model: str | None) -> None:
    def essays(streams: int, sampling: Request) -> Callable[[int], list[Request]]:
        return lambda turn: [
            essay(TOPICS[(turn + i) % len(TOPICS)]) | {"sampling": sampling | {"seed": turn}}
            for i in range(streams)
        ]

    greedy = {"temperature": 0}
    workloads: dict[str, tuple[Callable[[int], list[Request]], int]] = {
        "a copy of the prompt": (lambda _: [{"prompt": COPY, "sampling": greedy}], 128),
        "an essay, greedy": (essays(1, greedy), 128),
        "code, greedy": (lambda turn: [program(turn) | {"sampling": greedy}], 128),
        "an essay, sampled": (essays(1, SAMPLED), 128),
        "16 essays, greedy": (essays(16, greedy), 64),
        "16 essays, sampled": (essays(16, SAMPLED), 64),
    }
    print("| Median (range) | On, tokens/s | Off | Ratio | Accepted of drafted | Of all tokens |")
    print("|---|---|---|---|---|---|")
    drafting = ["--draft-model", draft_model] if draft_model else []
    with start(*drafting) as on, start("--no-speculation") as off:
        for server in (on, off):
            decode(server, essays(1, greedy)(0), 16)
        for name, (make, tokens) in workloads.items():
            before = load(on).speculation
            rates: dict[Sardine, list[float]] = {on: [], off: []}
            for turn in range(rounds):
                outputs = []
                for server in (on, off) if turn % 2 == 0 else (off, on):
                    rate, output = decode(server, make(turn), tokens)
                    rates[server].append(rate)
                    outputs.append(output)
                if outputs[0] != outputs[1]:
                    raise SystemExit(f"speculation changed the answer to {name}")
            after = load(on).speculation
            ratios = [a / b for a, b in zip(rates[on], rates[off], strict=True)]
            print(
                f"| {name} | {spread(rates[on])} | {spread(rates[off])} | {spread(ratios, 2)} |"
                f" {after.accepted_tokens - before.accepted_tokens} of"
                f" {after.drafted_tokens - before.drafted_tokens} |"
                f" {rounds * len(make(0)) * tokens} |",
                flush=True,
            )


def wait_for(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit("the server did not take up its load")
        time.sleep(0.05)


@contextmanager
def streams(server: Sardine, count: int, seed: int) -> Iterator[None]:
    """Long sampled streams. Random prompts give the flat distributions that top-p finds hardest."""
    rng = random.Random(seed)
    prompts = [{"ids": rng.choices(range(100, 30000), k=8)} for _ in range(count)]
    calls = [send(server, {"tokens": p, "sampling": SAMPLED}, 4000, NO_HURRY) for p in prompts]
    with ThreadPoolExecutor(count) as pool:
        try:
            for call in calls:
                next(call)
                pool.submit(list, call)
            yield
        finally:
            for call in calls:
                call.cancel()
    wait_for(lambda: load(server).queue.running == 0)


def cpu_nanoseconds(pid: int) -> Counter[int]:
    """By thread, with the time in the system."""
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return Counter({int(t.name): int((t / "schedstat").read_text().split()[0]) for t in tasks})


def record(
    server: Sardine, threads: int, seconds: float
) -> tuple[dict[int, list[str]], Counter[int]]:
    """The symbols that perf finds the model's threads in, and the time of every thread."""
    pid = server.process.pid
    with tempfile.TemporaryDirectory() as folder:
        data = f"{folder}/perf.data"
        command = ["perf", "record", "-q", "-e", "cpu-clock", "-F", "997", "-o", data, "-p"]
        with subprocess.Popen([*command, str(pid)]) as perf:
            before = cpu_nanoseconds(pid)
            time.sleep(seconds)
            spent = cpu_nanoseconds(pid) - before
            perf.send_signal(signal.SIGINT)
        script = ["perf", "script", "-i", data, "-F", "tid,ip,sym"]
        samples = subprocess.check_output(script, text=True, stderr=subprocess.DEVNULL)
    by_thread: dict[int, list[str]] = {thread: [] for thread, _ in spent.most_common(threads)}
    for line in samples.splitlines():
        by_thread.get(int(line.split()[0]), []).append(line)
    return by_thread, spent


def share(pattern: str, symbols: list[str]) -> float:
    return 100 * sum(bool(re.search(pattern, symbol)) for symbol in symbols) / len(symbols)


def profile(server: Sardine, threads: int, seconds: float) -> dict[str, float]:
    """Each part's percentage of a step.

    That is of the time of the thread that leads the steps, while the others spin or do likewise.
    What runs on no thread of the model takes a core from one, so it too counts as if all waited.
    """
    by_thread, spent = record(server, threads, seconds)
    model = [spent[thread] for thread in by_thread]
    leader = min(by_thread.values(), key=lambda symbols: share(WORKER, symbols))
    elsewhere = 100 * (spent.total() - sum(model)) / max(model)
    return {part: share(p, leader) for part, p in PARTS.items()} | {ELSEWHERE: elsewhere}


def one_stream(server: Sardine, threads: int) -> dict[str, float]:
    """Percentages of the time of all the model's threads."""
    call = send(server, essay(TOPICS[0]) | {"sampling": {"temperature": 0}}, 4000)
    next(call)
    by_thread, _ = record(server, threads, 2)
    call.cancel()
    wait_for(lambda: load(server).queue.running == 0)
    symbols = [symbol for own in by_thread.values() for symbol in own]
    return {"idle, %": share(WAITING, symbols), "fetching ahead, %": share(FETCHING, symbols)}


def token_time(server: Sardine, seconds: float) -> float:
    """In ms, between two moments at which a step has just begun."""

    def mark() -> tuple[float, int]:
        steps = load(server).packing.steps
        while (packing := load(server).packing).steps == steps:
            time.sleep(0.002)
        return time.perf_counter(), packing.tokens

    start, before = mark()
    time.sleep(seconds)
    end, after = mark()
    return 1000 * (end - start) / (after - before)


def with_queue(server: Sardine, threads: int, waiting: int, seed: int) -> dict[str, float]:
    with streams(server, STREAMS, seed):
        queue = [send(server, essay(str(i)), 100, NO_HURRY) for i in range(waiting)]
        wait_for(lambda: load(server).queue.waiting == waiting or any(c.done() for c in queue))
        for ended in (call for call in queue if call.done()):
            raise SystemExit(f"a request did not wait: {ended.details()}")
        token = token_time(server, 1)
        shares = profile(server, threads, 2)
        for call in queue:
            call.cancel()
        wait_for(lambda: load(server).queue.waiting == 0)
    shares["all three"] = sum(shares.values())
    return {f"{part}, %": share for part, share in shares.items()} | {"a token, ms": token}


def overhead(start: Callable[..., Sardine], rounds: int, threads: int) -> None:
    if shutil.which("perf") is None:
        raise SystemExit("this needs perf, which is in the package linux-perf or linux-tools")
    results: dict[int, list[dict[str, float]]] = {100: [], 1000: []}
    for turn in range(rounds):
        for waiting in sorted(results, reverse=turn % 2 == 1):
            # A server that has seen a whole queue leave would refuse the next one.
            with start(f"--max-seqs={STREAMS}") as server:
                results[waiting].append(with_queue(server, threads, waiting, seed=turn))
    print(f"| {STREAMS} streams, median (range) | 100 waiting | 1,000 waiting |\n|---|---|---|")
    for name in results[100][0]:
        cells = (spread([run[name] for run in runs], 2) for runs in results.values())
        print(f"| {name} | {' | '.join(cells)} |")
    with start("--no-speculation") as server:
        alone = [one_stream(server, threads) for _ in range(rounds)]
    print("\n| One stream | Median (range) |\n|---|---|")
    for name in alone[0]:
        print(f"| {name} | {spread([run[name] for run in alone], 2)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to the server.")
    parser.add_argument("what", choices=["speculation", "overhead"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--draft-model")
    parser.add_argument("--program", type=Path, default=PROGRAM, help="another build to measure")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    options, flags = parser.parse_known_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    def start(*more: str) -> Sardine:
        return Sardine(options.model, options.threads, *flags, *more, program=options.program)

    if options.what == "speculation":
        speculation(start, options.rounds, options.draft_model)
    else:
        overhead(start, options.rounds, options.threads)


if __name__ == "__main__":
    main()
