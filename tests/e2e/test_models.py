"""Several models in one process."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import checkpoints
from http_calls import call, ok
from scrape import Scrape
from server import FREE_PORTS, PATIENCE, Server, eventually, pb, run
from test_gpu import on_gpu

TEXTS = ["tide", "a longer text about sardines", "x" * 90]


@pytest.fixture(scope="module")
def folders(tmp_path_factory, tiny_model):
    new = tmp_path_factory.mktemp
    return {
        "ranker": checkpoints.save_encoder(checkpoints.random_reranker(), new("ranker")),
        "small": tiny_model,
        "vectors": checkpoints.save_encoder(checkpoints.random_encoder(), new("vectors")),
        "other": checkpoints.save(checkpoints.random_model("qwen3", seed=1), new("other")),
    }


@pytest.fixture(scope="module")
def together(folders):
    with Server(*(f"{name}={folder}" for name, folder in folders.items())) as server:
        yield server


def answer(server, name, model):
    """What the model called `name` is made for, asked of `model`."""
    if name == "ranker":
        asked = pb.RerankRequest(query="fish", documents=TEXTS, model=model)
        return list(server.stub.Rerank(asked, timeout=PATIENCE).results)
    if name == "vectors":
        asked = pb.EmbedRequest(inputs=[{"text": text} for text in TEXTS], model=model)
        return list(server.stub.Embed(asked, timeout=PATIENCE).embeddings)
    return list(
        server.generate(TEXTS[1], 40, sampling={"seed": 3}, logprobs=2, model=model).choices
    )


def test_a_model_among_busy_others_answers_as_it_does_alone(folders, together):
    alone = {}
    for name, folder in folders.items():
        with Server(folder) as server:
            alone[name] = answer(server, name, "")
    assert alone["small"] != alone["other"]
    names = list(folders) * 8
    with ThreadPoolExecutor(len(names)) as pool:
        answers = list(pool.map(lambda name: answer(together, name, name), names))
    assert answers == [alone[name] for name in names]


@pytest.mark.parametrize("name", ["ranker", "small", "vectors"])
def test_with_no_name_the_first_that_is_made_for_the_job_answers(together, name):
    assert answer(together, name, "") == answer(together, name, name)


def test_http_lists_them_and_chooses_by_name(folders, together):
    assert [model["id"] for model in ok(together, "/v1/models")["data"]] == list(folders)
    assert ok(together, "/v1/models/other")["id"] == "other"
    info = together.stub.GetModelInfo(pb.GetModelInfoRequest(model="other"))
    assert (info.name, info.model_type, info.served_models) == ("other", "qwen3", list(folders))
    body = {"prompt": "tide", "max_tokens": 8, "temperature": 0, "ignore_eos": True}
    for name in ("small", "other"):
        reply = ok(together, "/v1/completions", body | {"model": name})
        assert reply["model"] == name
        assert reply["choices"][0]["text"] == together.generate("tide", model=name).choices[0].text


def test_a_wrong_name_or_job_is_refused_with_the_cause(together):
    status, reply = call(together, "/v1/completions", {"prompt": "a", "model": "large"})
    assert (status, reply["error"]["code"]) == (404, "model_not_found")
    assert '"ranker", "small", "vectors", "other"' in reply["error"]["message"]
    for model, code in [("large", "NOT_FOUND"), ("ranker", "FAILED_PRECONDITION")]:
        with pytest.raises(grpc.RpcError) as error:
            together.generate("a", model=model)
        assert error.value.code().name == code


def test_a_busy_model_holds_up_no_other_and_the_series_say_whose_they_are(together):
    before = Scrape(together)("vllm:generation_tokens_total", model_name="other")
    stream = together.stream("a", 20_000, model="small", n=4)
    next(stream)
    together.generate("b", 7, model="other")
    series = Scrape(together)
    assert series("vllm:generation_tokens_total", model_name="other") == before + 7
    assert series("vllm:num_requests_running", model_name="small") > 0
    assert series("vllm:num_requests_running", model_name="vectors") == 0
    stream.cancel()
    eventually(lambda: Scrape(together)("vllm:num_requests_running") == 0)


def test_a_config_gives_each_its_own_settings(folders, tmp_path):
    own = {"model": str(folders["small"]), "served-model-name": "short", "max-model-len": 32}
    config = tmp_path / "config.json"
    config.write_text(json.dumps({"models": [own, f"long={folders['small']}"]}))
    with Server("--config", config, "--max-model-len", 64) as server:
        models = ok(server, "/v1/models")["data"]
    assert [(m["id"], m["max_model_len"]) for m in models] == [("short", 32), ("long", 64)]


def test_a_fault_at_the_start_names_its_model(folders, tmp_path):
    twice = run("serve", *FREE_PORTS, f"a={folders['small']}", f"a={folders['other']}")
    assert twice.returncode != 0 and '"a"' in twice.stderr
    missing = run("serve", *FREE_PORTS, f"a={folders['small']}", f"b={tmp_path}")
    assert missing.returncode != 0 and 'model "b"' in missing.stderr


def test_too_little_memory_says_what_each_model_needs(folders, tmp_path):
    terabytes = [
        {"model": f"{name}={folders['small']}", "kv-cache-tokens": 1 << 30, "kv-dtype": "f32"}
        for name in "bcdefghi"
    ]
    (tmp_path / "config").write_text(json.dumps({"models": [f"a={folders['small']}", *terabytes]}))
    failed = run("serve", *FREE_PORTS, "--config", tmp_path / "config")
    assert re.search(r'"a" needs \d{1,3} MiB, "b" needs \d{5,} MiB', failed.stderr), failed.stderr


def test_they_share_a_gpu_too(folders):
    names = ["small", "vectors", "other"]
    alone = []
    for name in names:
        with on_gpu(folders[name], "--max-model-len=128") as server:
            alone.append(answer(server, name, ""))
    models = [f"{name}={folders[name]}" for name in names]
    with on_gpu(*models, "--max-model-len=128") as server, ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda name: answer(server, name, name), names)) == alone
