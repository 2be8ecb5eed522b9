"""The routes behind the web page: its files, and the steps that it draws."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from http_calls import call, ok
from paths import ROOT
from reciters import save_reciter
from scrape import Scrape
from server import Server
from test_web_pages import ask, refusal

FILES = ROOT / "server/api/page/files"
TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


@pytest.fixture(scope="module")
def keyed(tiny_model, tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys"
    keys.write_text("ann\nbob\n")
    with Server(tiny_model, "--api-key-file", keys, "--max-batch-tokens=96") as server:
        yield server


def as_key(server, key, path, body=None):
    method = "POST" if body else "GET"
    reply = ask(server.http_port, method, path, json.dumps(body), Authorization=f"Bearer {key}")
    assert reply.status == 200, reply.body
    return json.loads(reply.body)


def last_number(server):
    return max((step["number"] for step in as_key(server, "ann", "/steps")["steps"]), default=0)


def test_each_file_is_served_as_it_is_with_no_key(keyed):
    for file in FILES.iterdir():
        path = "/?a=b" if file.name == "index.html" else f"/page/{file.name}"
        reply = ask(keyed.http_port, "GET", path)
        assert (reply.status, reply.body) == (200, file.read_bytes())
        assert reply.headers.get_content_type() == TYPES[file.suffix]
        assert reply.headers["X-Content-Type-Options"] == "nosniff"
        policy = reply.headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'") and "unsafe" not in policy
    assert ask(keyed.http_port, "HEAD", "/").status == 200


def test_the_page_opens_no_other_route(keyed, tiny):
    for path in ("/nowhere", "//", "/page/", "/page/none.js", "/page/../v1/models", "/steps/"):
        assert ask(keyed.http_port, "GET", path).status == 401
        assert call(tiny, path)[1]["error"]["code"] == "unknown_route"
    assert ask(keyed.http_port, "GET", "/steps").status == 401
    assert ask(keyed.http_port, "POST", "/").status == 401
    assert call(tiny, "/", {})[0] == call(tiny, "/steps", {})[0] == 405
    for path in ("/", "/page/main.js", "/steps"):
        for fields, code in [
            ({"Host": "rebound.example"}, "host_not_allowed"),
            ({"Origin": "https://pages.example"}, "origin_not_allowed"),
        ]:
            assert refusal(ask(tiny.http_port, "GET", path, **fields)) == code


def test_a_key_gets_its_own_pieces_and_only_the_totals_of_the_metrics(keyed):
    generator = random.Random(1)
    jobs = [
        (key, [generator.randrange(3, 250) for _ in range(generator.randint(1, 120))])
        for key in ["ann", "bob"] * 4
    ]

    def complete(job):
        body = {"prompt": job[1], "max_tokens": 6, "temperature": 0, "ignore_eos": True}
        return as_key(keyed, job[0], "/v1/completions", body | {"cache_salt": salt})["choices"]

    salt = "alone"
    alone = list(map(complete, jobs))
    salt, after, before = "crowd", last_number(keyed), Scrape(keyed, "ann")
    with ThreadPoolExecutor(len(jobs)) as pool:
        crowd = [pool.submit(complete, job) for job in jobs]
        while not all(future.done() for future in crowd):
            last_number(keyed)
    assert [future.result() for future in crowd] == alone

    views = {key: as_key(keyed, key, f"/steps?after={after}")["steps"] for key in ("ann", "bob")}
    for one, other in zip(*views.values(), strict=True):
        assert one | {"pieces": []} == other | {"pieces": []}
        assert set(one) == {"number", "seconds", "tokens", "sequences", "padding_avoided", "pieces"}
        lengths = [piece["tokens"] for piece in one["pieces"] + other["pieces"]]
        assert (one["tokens"], one["sequences"]) == (sum(lengths), len(lengths))
        assert one["padding_avoided"] == sum(max(lengths) - length for length in lengths)
    for key, steps in views.items():
        prefills = [p for step in steps for p in step["pieces"] if p["kind"] == "prefill"]
        assert sum(p["tokens"] for p in prefills) == sum(len(ids) for k, ids in jobs if k == key)
    now = Scrape(keyed, "ann")
    for field, metric in [
        ("tokens", "sardine_pack_tokens_sum"),
        ("sequences", "sardine_pack_sequences_sum"),
        ("padding_avoided", "sardine_padding_avoided_tokens_total"),
    ]:
        assert sum(step[field] for step in views["ann"]) == now(metric) - before(metric)


def test_drafts_are_listed_with_how_many_were_accepted(tmp_path):
    with Server(save_reciter(tmp_path, ["<a>", "<b>", "<c>"])) as server:
        ok(server, "/v1/completions", {"prompt": "<a><b><c>x" * 3, "max_tokens": 100})
        pieces = [piece for step in ok(server, "/steps")["steps"] for piece in step["pieces"]]
        metrics = Scrape(server)
    assert pieces[0] == {"kind": "prefill", "tokens": 12}
    assert {(p["kind"], p["tokens"] - p.get("drafted", 0)) for p in pieces[1:]} == {("decode", 1)}
    drafted, accepted = (sum(p.get(name, 0) for p in pieces) for name in ("drafted", "accepted"))
    assert len(pieces) + accepted == 100 and accepted > 0
    assert drafted == metrics("vllm:spec_decode_num_draft_tokens_total")


def test_the_history_and_each_steps_list_are_bounded(tiny_model):
    with Server(tiny_model, "--no-speculation", "--max-seqs=100") as server:
        assert ok(server, "/steps")["steps"] == []
        ok(
            server,
            "/v1/completions",
            {"prompt": ["a"] * 100, "max_tokens": 200, "ignore_eos": True},
        )
        steps, last = ok(server, "/steps")["steps"], server.load().packing.steps
        assert [step["number"] for step in steps] == list(range(last - 127, last + 1))
        assert (steps[0]["sequences"], len(steps[0]["pieces"])) == (100, 64)
        for after, count in [(1, 128), (last - 2, 2), (last, 0), (2**63 - 1, 0)]:
            assert ok(server, f"/steps?after={after}")["steps"] == steps[128 - count :]


def test_a_bad_query_is_refused_by_name(tiny):
    for after in ("-1", "x", "1.5", "9" * 30):
        status, reply = call(tiny, f"/steps?after={after}")
        assert (status, reply["error"]["param"]) == (400, "after")
    assert call(tiny, "/steps?model=none")[1]["error"]["code"] == "model_not_found"


def test_polls_are_not_counted_as_requests(tiny):
    def counted():
        return [s for s in Scrape(tiny).samples if s.labels.get("protocol") == "http"]

    ok(tiny, "/v1/models")
    before = counted()
    for path in ("/", "/steps"):
        assert ask(tiny.http_port, "GET", path).status == 200
    assert counted() == before != []
