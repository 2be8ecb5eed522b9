"""Everything at once, for a minute, or for as long as `./run soak` says.

Clients call small random models in one process, with cancellations, deadlines, dropped connections
and bad requests. The KV cache and the queue are so small that the server preempts and refuses.
"""

import json
import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from statistics import median

import pytest

import checkpoints
from scrape import Scrape
from server import Server, eventually
from soak_cases import BAD_CASES, BUSY, GONE, WAYS, cases_of

SECONDS = float(os.environ.get("SOAK_SECONDS", 60))
CLIENTS = 16
GROWTH = 12 << 20  # Bytes. The allocator's arenas settle within this.
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"


@pytest.fixture
def server(tmp_path):
    """With so few pages and places that it preempts and refuses."""
    model = checkpoints.random_model(max_position_embeddings=768)
    decoder = checkpoints.save_with_eos(model, tmp_path / "decoder")
    (decoder / "chat_template.jinja").write_text(TEMPLATE)
    embedder = checkpoints.save_encoder(checkpoints.random_encoder(), tmp_path / "embedder")
    reranker = checkpoints.save_encoder(checkpoints.random_reranker(), tmp_path / "reranker")
    flags = ["--kv-cache-tokens=768", "--max-seqs=8", "--max-queue=8", "--log-format=json"]
    with Server(decoder, embedder, reranker, *flags) as server:
        yield server


def is_error(answer):
    return isinstance(answer, tuple) and answer[0] == "error"


def run_client(server, number, cases, solo, until):
    """How its requests ended, and the ids of those that failed."""
    rng, endings, failed = random.Random(number), Counter(), []
    while time.monotonic() < until:
        index, request_id = rng.randrange(len(cases)), f"{number}-{endings.total()}"
        answer = cases[index].send(server, request_id, rng.choice(WAYS), rng.uniform(0, 0.02))
        if answer in (GONE, BUSY):
            endings[answer] += 1
            continue
        assert answer == solo[index], cases[index]
        endings["refused" if is_error(answer) else "answered"] += 1
        if is_error(answer):
            failed.append(request_id)
    return endings, failed


def test_each_request_ends_once_as_it_does_alone_and_nothing_leaks(server):
    good = [case for seed in range(24) for case in cases_of(seed)]
    cases = good + BAD_CASES * 4
    solo = [case.send(server, f"solo-{i}", "stay", 0) for i, case in enumerate(cases)]
    assert [
        case for case, answer in zip(cases, solo, strict=True) if is_error(answer)
    ] == BAD_CASES * 4
    assert BUSY not in solo

    memory, until = [], time.monotonic() + SECONDS
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(run_client, server, i, cases, solo, until) for i in range(CLIENTS)]
        while wait(clients, timeout=SECONDS / 100).not_done:
            memory.append(Scrape(server)("process_resident_memory_bytes"))
    endings = sum((client.result()[0] for client in clients), Counter())
    assert endings.keys() == {"answered", "refused", GONE, BUSY}

    gauges = ["vllm:num_requests_running", "vllm:num_requests_waiting", "vllm:kv_cache_usage_perc"]
    eventually(lambda: not any(map(Scrape(server), gauges)))
    series = Scrape(server)
    assert series("vllm:num_preemptions_total") > 0
    # A request whose client left at once may never have arrived.
    ended = series("sardine_responses_total") - len(cases)
    assert endings.total() - endings[GONE] <= ended <= endings.total()
    lines = map(json.loads, server.log().splitlines())
    failures = Counter(line["request_id"] for line in lines if "code" in line)
    assert set(failures.values()) == {1}
    assert failures.keys() >= {each for client in clients for each in client.result()[1]}

    fifth = len(memory) // 5
    early, late = median(memory[fifth : 2 * fifth]), median(memory[-fifth:])
    print(f"\n{dict(endings)}, {series('vllm:num_preemptions_total'):.0f} preemptions")
    print(f"memory: {early / 2**20:.1f} MiB in the second fifth, {late / 2**20:.1f} in the last")
    assert late - early < GROWTH
