"""Weights and adapters change under load, and no answer shows it but by its fingerprint."""

import contextlib
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import torch
from safetensors.torch import load_file, save_file

import checkpoints
import pictures
from adapters import random_adapter
from admin_calls import AdminServer
from groups import sizes, workers_of
from http_calls import ok, response, sent
from process_memory import cgroup, resident_bytes, status_bytes_of
from server import PATIENCE, Server, eventually, pb, request
from vision_models import chat_about, save_seeing_model

MIB = 1 << 20
SIZES = {"hidden_size": 256, "intermediate_size": 1024, "max_position_embeddings": 200_000}
WEIGHT_BYTES = 3 * 3 * 256 * 1024 * 2  # Of the feed-forwards alone, as a CPU holds them.
VERSIONS = 3
SHARED = list(range(3, 43))  # Two whole pages, for the prefix cache.
QUESTIONS = [
    {"prompt": [*SHARED, 50], "max_tokens": 24},
    {"prompt": [*SHARED, 60, 61], "max_tokens": 6, "sampling": {"temperature": 1, "seed": 4}},
    {"prompt": [70, 71], "max_tokens": 12},
]


def answer(server, question, model=""):
    """Its fingerprint, and its tokens with their logprobs."""
    deltas = list(server.stream(**QUESTIONS[question], logprobs=2, model=model))
    [fingerprint] = {delta.system_fingerprint for delta in deltas}
    drawn = [entry for delta in deltas for choice in delta.choices for entry in choice.logprobs]
    return fingerprint, [entry.SerializeToString() for entry in drawn]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    for version in range(VERSIONS):
        model = checkpoints.random_model(seed=version, **SIZES)
        checkpoints.save(model, folder / f"weights{version}")
        random_adapter(model, folder / f"adapter{version}", seed=version)
    return folder


@pytest.fixture(scope="module")
def solo(folder):
    """By fingerprint and question: what servers that never change give to one request at a time."""
    adapters = [f"--lora=adapter{i}={folder}/adapter{i}" for i in range(VERSIONS)]
    answers = {}
    for version in range(VERSIONS):
        with Server(folder / f"weights{version}", "--no-prefix-cache", *adapters) as server:
            for model in ["", *(f"adapter{i}" for i in range(VERSIONS))]:
                for question in range(len(QUESTIONS)):
                    fingerprint, tokens = answer(server, question, model)
                    answers[fingerprint, question] = tokens
    assert len({tuple(tokens) for tokens in answers.values()}) == len(answers)
    assert len(answers) == VERSIONS * (1 + VERSIONS) * len(QUESTIONS)
    return answers


def check(server, solo, model="", question=0):
    fingerprint, tokens = answer(server, question, model)
    assert tokens == solo[fingerprint, question]
    return fingerprint


@contextlib.contextmanager
def under_load(server, solo, models):
    """With a client for each model and question. Gives a way to await a variant's answer."""
    done, seen = threading.Event(), []

    def client(model, question):
        while not done.is_set():
            seen.append(check(server, solo, model, question))

    def await_answer(fingerprint):
        start = len(seen)
        eventually(lambda: fingerprint in seen[start:] or any(each.done() for each in clients))
        for each in clients:
            assert not each.done(), each.result()

    with ThreadPoolExecutor(len(models) * len(QUESTIONS)) as pool:
        clients = [pool.submit(client, m, q) for m in models for q in range(len(QUESTIONS))]
        try:
            yield await_answer
        finally:
            done.set()
    for each in clients:
        each.result()


def replace_in_turn(server, folder, number):
    path = folder / f"weights{number % VERSIONS}"
    if number % 4 == 0:
        return server.change("ReplaceWeights", path=str(path)).system_fingerprint
    if number % 4 == 1:
        rpc = {"method": "reload_weights", "kwargs": {"weights_path": path}}
        return server.post("/collective_rpc", **rpc)["system_fingerprint"]
    return server.replace(path, weight_version=f"step {number}")


def test_weights_are_replaced_50_times_under_load(folder, solo):
    flags = [f"--lora=a={folder}/adapter0", "--kv-cache-tokens=2048"]
    with AdminServer(folder, folder / "weights0", *flags) as server:
        memory = []
        with under_load(server, solo, ["", "a"]) as await_answer:
            for number in range(1, 51):
                await_answer(replace_in_turn(server, folder, number))
                memory.append(resident_bytes(server))
        # An old version is freed a moment after its last request has ended.
        eventually(lambda: resident_bytes(server) - min(memory[5:15]) < WEIGHT_BYTES)
        state = server.change("GetState")
        assert (state.replacements, state.weight_version) == (50, "step 50")
        assert server.stub.GetModelInfo(pb.GetModelInfoRequest()).weight_version == "step 50"
        assert len(re.findall(r"admin trainer: load the weights .*: done", server.log())) == 50
        assert "in place" not in server.log()


def test_where_two_copies_do_not_fit_it_drains_and_loads_in_place(folder, solo):
    flags = [folder / "weights0", f"--lora=a={folder}/adapter0", "--max-batch-tokens=32"]
    flags += ["--kv-cache-tokens=160000", "--max-model-len=150000", "--lora-memory-mib=0"]
    with Server(*flags) as roomy:
        plan = re.search(r"memory: .*", roomy.log())[0]
    planned = int(MIB * sum(map(float, re.findall(r"([\d.]+) MiB", plan))))
    with AdminServer(folder, *flags, prefix=cgroup(planned + WEIGHT_BYTES)) as server:
        with under_load(server, solo, ["", "a"]) as await_answer:
            for number in range(1, 7):
                await_answer(replace_in_turn(server, folder, number))
        assert server.log().count("in place") == 6

        long = server.stream([5], 140_000)
        old = next(long).system_fingerprint
        with ThreadPoolExecutor() as pool:
            change = pool.submit(server.replace, folder / "weights1")
            eventually(lambda: server.log().count("in place") == 7)
            held = pool.submit(check, server, solo)
            eventually(lambda: server.load().queue.waiting == 1)
            assert next(long).system_fingerprint == old and server.serving()
            assert not change.done() and not held.done()
            long.cancel()
            assert held.result() == change.result() != old

        # Files that are at fault are found before anything waits.
        long = server.stream([5], 140_000)
        next(long)
        broken = shutil.copytree(folder / "weights2", folder / "cut")
        cut_short(broken)
        assert server.send("/update_weights_from_disk", {"model_path": broken})[0] == 400
        assert check(server, solo) == change.result()
        long.cancel()


def test_adapters_are_loaded_replaced_and_unloaded_under_load(folder, solo):
    with (
        AdminServer(folder, folder / "weights0", f"--lora=a={folder}/adapter0") as server,
        under_load(server, solo, ["", "a"]) as await_answer,
    ):
        for number in range(1, 13):
            path = folder / f"adapter{number % VERSIONS}"
            await_answer(server.load_adapter("a", path))
            name = f"policy-v{number}"
            state = server.change("LoadAdapter", name=name, path=str(path))
            assert [adapter.name for adapter in state.adapters] == ["a", name]
            fingerprint = state.adapters[1].system_fingerprint
            assert check(server, solo, name) == fingerprint

            running = server.stream([5], 100_000, model=name)
            next(running)
            server.post("/v1/unload_lora_adapter", lora_name=name)
            with pytest.raises(grpc.RpcError) as refused:
                answer(server, 0, name)
            assert refused.value.code() == grpc.StatusCode.NOT_FOUND
            steps = server.load().packing.steps
            eventually(lambda steps=steps: server.load().packing.steps > steps + 2)
            assert running.is_active() and next(running).system_fingerprint == fingerprint
            running.cancel()


def test_sleep_gives_memory_back_and_changes_no_answer(folder, solo):
    with AdminServer(folder, folder / "weights0", f"--lora=a={folder}/adapter1") as server:
        before = [check(server, solo, model) for model in ("", "a")]
        for first in range(12):
            server.generate([first, *range(255)] * 2, 1)
        cache_bytes = 12 * 512 * 3 * 2 * 128 * 2  # Tokens, layers, keys and values, width, size.
        awake = resident_bytes(server)
        server.post("/sleep?level=1")
        light = resident_bytes(server)
        assert awake - light > 0.8 * cache_bytes
        assert server.change("Sleep", level=2).sleeping
        eventually(lambda: light - resident_bytes(server) > WEIGHT_BYTES)

        assert server.send("/v1/completions", {"prompt": "a"})[0] == 503
        assert eventually(lambda: not server.serving()) and server.serving("liveness")
        assert server.post("/wake_up?tags=weights") == {"is_sleeping": True}
        assert not server.change("Wake", kv_cache=True).sleeping
        assert server.generate(**QUESTIONS[0]).usage.cached_tokens == 0
        assert [check(server, solo, model) for model in ("", "a")] == before

        # As a trainer that shares the device does it.
        server.post("/sleep?level=2")
        new = server.replace(folder / "weights1")
        server.post("/wake_up")
        assert check(server, solo) == new != before[0]


def test_a_pause_holds_requests_until_the_new_weights_are_there(folder, solo):
    with AdminServer(folder, folder / "weights0") as server, ThreadPoolExecutor() as pool:
        running = server.stream([5], 100_000)
        next(running)
        server.post("/pause")
        with pytest.raises(grpc.RpcError) as aborted:
            list(running)
        assert aborted.value.code() == grpc.StatusCode.UNAVAILABLE
        with pytest.raises(grpc.RpcError) as late:
            server.stub.Generate(request([5]), timeout=0.2)
        assert late.value.code() == grpc.StatusCode.DEADLINE_EXCEEDED
        eventually(server.idle)

        held = pool.submit(check, server, solo)
        over_http = pool.submit(server.send, "/v1/completions", {"prompt": "a"})
        eventually(lambda: server.load().queue.waiting == 2)
        new = server.replace(folder / "weights1")
        assert not server.change("Resume").paused
        _, reply, headers = over_http.result(PATIENCE)
        assert (
            held.result() == reply["system_fingerprint"] == headers["x-system-fingerprint"] == new
        )


def series(server, name):
    with sent(server, "/metrics") as connection, response(connection) as reply:
        return float(re.search(rf"^{name}{{.*}} (.*)", reply.read().decode(), re.MULTILINE)[1])


def test_no_encoded_picture_outlives_its_weights(tmp_path):
    chat = {"messages": chat_about([pictures.encode(pictures.drawing(64, 48))])}
    chat |= {"max_tokens": 4, "temperature": 0, "logprobs": True}

    def ask(server):
        reply = ok(server, "/v1/chat/completions", chat)
        return reply["system_fingerprint"], reply["choices"]

    for seed in range(2):
        save_seeing_model("qwen3_vl", tmp_path / f"weights{seed}", seed)
    with Server(tmp_path / "weights1") as fresh:
        expected = ask(fresh)
    with AdminServer(tmp_path, tmp_path / "weights0") as server:
        assert ok(server, "/v1/models")["data"][0]["images"]
        first = ask(server)
        assert ask(server) == first != expected
        assert series(server, "sardine_images_encoded_total") == 1
        assert series(server, "sardine_image_cache_hits_total") == 1
        server.stub.ClearCaches(pb.ClearCachesRequest())
        assert ask(server) == first
        server.post("/reset_encoder_cache")
        assert ask(server) == first and series(server, "sardine_images_encoded_total") == 3

        server.replace(tmp_path / "weights1")
        assert ask(server) == expected
        server.post("/sleep?level=2")
        assert series(server, "sardine_asleep") == 1
        server.post("/wake_up")
        assert ask(server) == expected
        assert series(server, "sardine_weight_replacements_total") == 1


def edit_tensors(path, edit):
    tensors = load_file(path)
    edit(tensors)
    save_file(tensors, path, {"format": "pt"})


def weights_file(folder):
    [path] = folder.glob("*.safetensors")
    return path


def cut_short(folder):
    path = weights_file(folder)
    path.write_bytes(path.read_bytes()[:-1000])


def garble_header(folder):
    with weights_file(folder).open("r+b") as file:
        file.write(b"\x40" * 40)


def drop_a_tensor(folder):
    edit_tensors(weights_file(folder), lambda tensors: tensors.pop(max(tensors)))


def reshape_a_tensor(folder):
    def widen(tensors):
        name = min(name for name in tensors if "up_proj" in name)
        tensors[name] = torch.cat([tensors[name]] * 2, dim=1)

    edit_tensors(weights_file(folder), widen)


def poison_the_last_layer(folder):
    def poison(tensors):
        tensors[max(name for name in tensors if "down_proj" in name)][-1, -1] = float("nan")

    edit_tensors(weights_file(folder), poison)


DAMAGE = [
    cut_short,
    garble_header,
    drop_a_tensor,
    reshape_a_tensor,
    poison_the_last_layer,
    lambda folder: weights_file(folder).unlink(),
    lambda folder: [path.write_text("{") for path in folder.glob("*config.json")],
    shutil.rmtree,
]


def test_bad_files_change_nothing(folder, solo, tmp_path):
    others = {"narrow": SIZES | {"hidden_size": 128}, "deep": SIZES | {"num_hidden_layers": 4}}
    others["rope"] = SIZES | {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0}}
    bad_weights = [folder / "adapter1"]
    bad_adapters = [folder / "weights1"]
    for name, shape in others.items():
        model = checkpoints.random_model(**shape)
        bad_weights.append(checkpoints.save(model, tmp_path / name))
        if name != "rope":
            random_adapter(model, tmp_path / f"for-{name}")
            bad_adapters.append(tmp_path / f"for-{name}")
    for number, damage in enumerate(DAMAGE):
        for source, found in ("weights1", bad_weights), ("adapter1", bad_adapters):
            found.append(shutil.copytree(folder / source, tmp_path / f"{source}-{number}"))
            damage(found[-1])

    with AdminServer(folder, folder / "weights0", f"--lora=a={folder}/adapter0") as server:
        before = server.change("GetState")
        with under_load(server, solo, ["", "a"]) as await_answer:
            for path in bad_weights:
                status, reply, _ = server.send("/update_weights_from_disk", {"model_path": path})
                assert (status, reply["success"]) == (400, False), (path, reply)
                assert reply["message"].startswith("model_path: "), reply
            for path in bad_adapters:
                body = {"lora_name": "a", "lora_path": path, "load_inplace": True}
                status, reply, _ = server.send("/v1/load_lora_adapter", body)
                assert status == 400 and reply["error"]["param"] == "lora_path", (path, reply)
            await_answer(before.system_fingerprint)
            await_answer(before.adapters[0].system_fingerprint)
        assert server.change("GetState") == before


@pytest.fixture(params=[(2, 1), (2, 2)], ids=str)
def group(request, folder):
    flags = [f"--lora=a={folder}/adapter0", "--kv-cache-tokens=2048", *sizes(*request.param)]
    with AdminServer(folder, folder / "weights0", *flags) as server:
        yield server


def test_every_rank_of_a_group_takes_new_weights_and_adapters_and_frees_the_old(
    group, folder, solo
):
    worker = workers_of(group.process)[-1]
    memory = []
    with under_load(group, solo, ["", "a"]) as await_answer:
        for number in range(1, 16):
            await_answer(replace_in_turn(group, folder, number))
            await_answer(group.load_adapter("a", folder / f"adapter{number % VERSIONS}"))
            memory.append(status_bytes_of(worker, "VmRSS"))
    eventually(lambda: status_bytes_of(worker, "VmRSS") - min(memory[2:5]) < WEIGHT_BYTES)


def test_sleep_and_changes_that_fail_leave_a_groups_ranks_in_step(group, folder, solo, tmp_path):
    before = [check(group, solo, model) for model in ("", "a")]
    broken = shutil.copytree(folder / "weights2", tmp_path / "cut")
    cut_short(broken)
    assert group.send("/update_weights_from_disk", {"model_path": broken})[0] == 400
    absent = {"lora_name": "b", "lora_path": tmp_path / "absent"}
    assert group.send("/v1/load_lora_adapter", absent)[0] == 400
    for level in (1, 2):
        group.post(f"/sleep?level={level}")
        group.post("/wake_up")
        assert [check(group, solo, model) for model in ("", "a")] == before
    fingerprint = group.load_adapter("b", folder / "adapter2")
    group.post("/v1/unload_lora_adapter", lora_name="a")
    assert check(group, solo, "b") == fingerprint
