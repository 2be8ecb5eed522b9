"""Who may change a server, how a name chooses an adapter, and the guide to training."""

import json
import re
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

import checkpoints
from adapters import random_adapter
from admin_calls import ADMIN_KEY, AdminServer, admin_pb, admin_services, key_file
from http_calls import call, named_events, ok, stream
from mock_hub import MockHub
from outside import blocks, succeed
from paths import ROOT
from server import FREE_PORTS, Server, environment, eventually, pb, run

CHAT = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 4, "temperature": 0}
PROMPT = {"prompt": "Sardines", "max_tokens": 6, "temperature": 0, "logprobs": 0}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("admin")
    model = checkpoints.random_model()
    checkpoints.save(model, folder / "base")
    template = "{% for m in messages %}{{ m.content }}{% endfor %}"
    (folder / "base/chat_template.jinja").write_text(template)
    for seed, name in enumerate("ab"):
        random_adapter(model, folder / name, seed)
        config = folder / name / "adapter_config.json"
        checkpoints.edit_json(config, base_model_name_or_path=str(folder / "base"))
    ranker = checkpoints.random_reranker()
    checkpoints.save_encoder(ranker, folder / "ranker")
    random_adapter(ranker, folder / "r", target_modules=["query", "value"])
    return folder


@pytest.fixture(scope="module")
def server(folder):
    models = [{"model": f"base={folder}/base", "lora": [f"a={folder}/a", f"b={folder}/b"]}]
    models += [{"model": f"ranker={folder}/ranker", "lora": f"r={folder}/r"}]
    (folder / "config.json").write_text(json.dumps({"models": models}))
    with AdminServer(folder, "--config", folder / "config.json") as server:
        yield server


def listed(server):
    return {model["id"]: model for model in ok(server, "/v1/models")["data"]}


def code_of(call):
    with pytest.raises(grpc.RpcError) as error:
        call()
    return error.value.code().name


def test_adapters_are_listed_with_their_parents(server):
    models = listed(server)
    parents = [(name, model["parent"]) for name, model in models.items()]
    assert parents == [
        ("base", None),
        ("a", "base"),
        ("b", "base"),
        ("ranker", None),
        ("r", "ranker"),
    ]
    assert len({model["system_fingerprint"] for model in models.values()}) == len(models)
    assert ok(server, "/v1/models/b") == models["b"] and models["b"]["images"] is False
    info = server.stub.GetModelInfo(pb.GetModelInfoRequest(model="b"))
    assert (info.name, info.parent, info.adapters) == ("b", "base", ["a", "b"])
    assert info.served_models == list(models)
    assert info.system_fingerprint == models["b"]["system_fingerprint"]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/completions", PROMPT),
        ("/v1/chat/completions", CHAT),
        ("/v1/messages", CHAT),
        ("/v1/responses", {"input": "Hi", "max_output_tokens": 4, "temperature": 0}),
        ("/v1/rerank", {"query": "a", "documents": ["b"]}),
        ("/v2/rerank", {"query": "a", "documents": ["b"]}),
        ("/rerank", {"query": "a", "texts": ["b"]}),
        ("/classify", {"input": "a"}),
    ],
)
def test_each_dialect_answers_with_the_adapter_that_it_names(server, path, body):
    generates = "temperature" in body
    contents = []
    for name in ("base", "a") if generates else ("ranker", "r"):
        fingerprint = listed(server)[name]["system_fingerprint"]
        status, reply, headers = server.send(path, body | {"model": name}, key=None)
        assert (status, headers["x-system-fingerprint"]) == (200, fingerprint), reply
        replies = [reply]
        if generates:
            read = stream if "completions" in path else named_events
            replies.append(read(server, path, body | {"model": name}))
        for text in map(json.dumps, replies):
            assert set(re.findall(r'"model": "(.*?)"', text)) <= {name}
            assert set(re.findall(r'"system_fingerprint": "(.*?)"', text)) <= {fingerprint}
            assert fingerprint in text or path == "/rerank"
        contents.append(re.findall(r'"(?:text|content|\w*score|probs)": [^{}]*', json.dumps(reply)))
    assert contents[0] != contents[1]


def test_each_grpc_call_answers_with_the_adapter_that_it_names(server):
    texts = [{"text": "Sardines"}]
    for method, fields, names in [
        (
            "Generate",
            {"prompt": "a", "sampling": {"seed": 1}, "output": {"logprobs": 0}},
            ("base", "a"),
        ),
        ("Score", {"inputs": texts}, ("base", "b")),
        ("Rerank", {"query": "a", "documents": ["b"]}, ("ranker", "r")),
        ("Classify", {"inputs": texts}, ("ranker", "r")),
    ]:
        replies = []
        for name in names:
            reply = getattr(server.stub, method)(
                getattr(pb, f"{method}Request")(model=name, **fields)
            )
            assert reply.system_fingerprint == listed(server)[name]["system_fingerprint"]
            reply.ClearField("system_fingerprint")
            replies.append(reply.choices if method == "Generate" else reply)
        assert replies[0] != replies[1]


def test_a_name_belongs_to_one_model(server, folder):
    for name, model in ("ranker", "base"), ("r", "base"), ("a", "ranker"):
        body = {"lora_name": name, "lora_path": folder / "a", "load_inplace": True, "model": model}
        status, reply, _ = server.send("/v1/load_lora_adapter", body)
        assert (status, reply["error"]["code"]) == (400, "already_exists")
    before = listed(server)
    assert (
        server.change("LoadAdapter", name="s", path=f"{folder}/r", model="ranker").name == "ranker"
    )
    assert server.change("UnloadAdapter", name="s").name == "ranker"
    server.post("/sleep?model=ranker")
    assert [server.get(f"/is_sleeping?model={name}")["is_sleeping"] for name in "ar"] == [
        False,
        True,
    ]
    ok(server, "/v1/completions", PROMPT)
    server.post("/wake_up")
    assert listed(server) == before


def test_an_adapter_given_as_the_model_brings_its_base(server, folder):
    def choices(server, **body):
        reply = ok(server, "/v1/completions", PROMPT | body)
        return reply["model"], reply["system_fingerprint"], reply["choices"]

    with AdminServer(folder, f"a={folder}/a") as own:
        base = str(folder / "base")
        assert [(name, model["parent"]) for name, model in listed(own).items()] == [
            ("a", base),
            (base, None),
        ]
        assert choices(own) == choices(server, model="a")
        assert choices(own, model=base)[1:] == choices(server)[1:]
        assert own.send("/v1/unload_lora_adapter", {"lora_name": "a"})[0] == 400
        own.load_adapter("a", folder / "b")
        assert choices(own)[1:] == choices(server, model="b")[1:]
    done = run("serve", folder / "a", folder / "b", *FREE_PORTS)
    assert done.returncode == 1 and "its adapters with --lora" in done.stderr


def test_adapters_and_their_base_come_from_the_hub(server, folder, tmp_path):
    tuned = shutil.copytree(folder / "a", tmp_path / "tuned")
    checkpoints.edit_json(tuned / "adapter_config.json", base_model_name_or_path="org/base")
    with MockHub() as hub:
        for repo, files in ("base", folder / "base"), ("a", tuned), ("b", folder / "b"):
            hub.publish(f"org/{repo}", files)
        env = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": ""}
        with Server("org/a", "--lora=b=org/b", env=env | {"no_proxy": "127.0.0.1"}) as own:
            names = {"org/a": "a", "org/base": "base", "b": "b"}
            assert list(listed(own)) == list(names)
            for ours, theirs in names.items():
                reply = ok(own, "/v1/completions", PROMPT | {"model": ours})
                expected = ok(server, "/v1/completions", PROMPT | {"model": theirs})
                assert reply["choices"] == expected["choices"]


def test_a_batch_ties_each_line_to_its_adapter(server, folder, tmp_path):
    names = ["a", None, "b", "base", "c", "a"]
    lines = [json.dumps(PROMPT | {"model": name}) + "\n" for name in names]
    files = [tmp_path / "in.jsonl", tmp_path / "out.jsonl"]
    moved = shutil.copytree(folder / "a", tmp_path / "moved")

    def command(name, a):
        return run(name, f"base={folder}/base", *files, f"--lora=a={a}", f"--lora=b={folder}/b")

    files[0].write_text("".join(lines[:3]))
    assert command("batch", folder / "a").returncode == 0
    files[0].write_text("".join(lines))
    other = command("batch", folder / "b")
    assert other.returncode == 1 and 'its adapter "a"' in other.stderr
    assert "has 3 of the results" in command("batch", moved).stderr

    results = [json.loads(line) for line in files[1].read_text().splitlines()]
    for name, result in zip(names, results, strict=True):
        status, expected = call(server, "/v1/completions", PROMPT | {"model": name})
        if status == 404:
            assert result["error"]["code"] == "model_not_found"
            continue
        for key in "model", "system_fingerprint", "choices":
            assert result["response"]["body"][key] == expected[key]
    assert command("verify", moved).returncode == 0
    wrong = command("verify", folder / "b")
    assert re.findall(r"request (\d)", wrong.stdout) == ["1", "6"]
    assert "2 of the results name other weights" in wrong.stderr


def admin_routes(server):
    paths = ok(server, "/openapi.json")["paths"]
    found = [(path, *entry) for path, item in paths.items() for entry in item.items()]
    return [(path, method.upper()) for path, method, does in found if does["tags"] == ["Admin"]]


def services_of(server):
    return ProtoReflectionDescriptorDatabase(server.channel).get_services()


def test_without_admin_keys_nothing_can_be_changed(server, tiny):
    assert len(admin_routes(tiny)) > 10
    for path, method in admin_routes(tiny):
        status, reply = call(tiny, path, {} if method == "POST" else None)
        assert status == 404 and "--admin-key-file" in json.dumps(reply)
    sleep = admin_services.AdminStub(tiny.channel).Sleep
    assert code_of(lambda: sleep(admin_pb.SleepRequest())) == "UNIMPLEMENTED"
    assert set(services_of(server)) - set(services_of(tiny)) == {"sardine.v1.Admin"}


@pytest.mark.parametrize("flags", [[], ["--api-key=user"]], ids=["open", "with keys"])
def test_only_an_admin_key_changes_the_server(server, folder, tmp_path, flags):
    methods = admin_pb.DESCRIPTOR.services_by_name["Admin"].methods_by_name
    with AdminServer(tmp_path, folder / "base", *flags) as own:
        stranger = (401, "UNAUTHENTICATED") if flags else (403, "PERMISSION_DENIED")
        refusals = {
            None: (401, "UNAUTHENTICATED"),
            "user": (403, "PERMISSION_DENIED"),
            "x": stranger,
        }
        for key, (status, code) in refusals.items():
            for path, method in admin_routes(server):
                assert own.send(path, method=method, key=key)[0] == status
            for method in methods:
                assert code_of(lambda method=method, key=key: own.change(method, key)) == code
        assert own.send("/sleep", Origin="https://example.com")[0] == 403
        assert own.get("/is_sleeping") == {"is_sleeping": False}
        assert own.send("/v1/completions", PROMPT)[0] == 200

        def reload(text, line):
            (tmp_path / "admin.key").write_text(text)
            own.process.send_signal(signal.SIGHUP)
            eventually(lambda: line in own.log())

        reload("", "not reloaded, and as before: admin-key-file")
        assert [own.send("/resume", key=key)[0] for key in (ADMIN_KEY, "user")] == [200, 403]
        reload("\ufeffnext\r\n", "reloaded the admin keys")
        assert [own.send("/resume", key=key)[0] for key in (ADMIN_KEY, "next")] == [
            stranger[0],
            200,
        ]
        assert ADMIN_KEY not in own.log()


def test_a_missing_admin_key_stops_start_up(folder, tmp_path):
    done = run("serve", folder / "base", *FREE_PORTS, env={"SARDINE_ADMIN_KEY_FILE": ""})
    assert done.returncode == 1 and "is set and empty" in done.stderr
    done = run("serve", folder / "base", *FREE_PORTS, "--admin-key-file", tmp_path / "none")
    assert done.returncode == 1 and "admin-key-file" in done.stderr


def test_a_paused_server_stops_at_once_and_says_so(folder):
    with AdminServer(folder, folder / "base", "--drain-timeout=3600") as own:
        own.post("/pause")
        with ThreadPoolExecutor() as pool:
            held = pool.submit(own.send, "/v1/completions", PROMPT)
            eventually(lambda: own.load().queue.waiting == 1)
            own.process.terminate()
            assert held.result()[0] == 503
        own.process.wait()


def test_the_example_trains_an_adapter_on_rollouts(folder):
    """It fails by itself unless each rollout's logprobs equal its score's, bit for bit."""
    with AdminServer(folder, folder / "base", "--kv-dtype=f32") as own:
        output = succeed(
            *(
                sys.executable,
                ROOT / "examples/train_adapter.py",
                folder / "base",
                key_file(folder),
            ),
            *("--url", own.url, "--rounds=25", "--learning-rate=0.02"),
            env=environment(no_proxy="127.0.0.1", OMP_NUM_THREADS="1"),
        )
    rewards = [float(text) for text in re.findall(r"reward ([\d.]+)", output)]
    assert len(rewards) == 25 and rewards[0] < 0.2 and min(rewards[-3:]) > 0.4, output
    assert max(float(text) for text in re.findall(r"within ([\d.]+)", output)) < 0.001


def test_the_guides_commands_run(folder, tmp_path):
    shutil.copytree(folder / "a", tmp_path / "adapter")
    shutil.copytree(folder / "base", tmp_path / "checkpoint")
    (tmp_path / "admin.key").write_text(ADMIN_KEY)
    there = ["env", "-C", tmp_path]
    commands = [code for code in blocks("training.md", "sh") if code.startswith("curl")]
    assert len(commands) >= 4
    with Server(folder / "base", "--admin-key-file=admin.key", prefix=there) as own:
        for code in commands:
            code = code.replace("http://127.0.0.1:8000", own.url).replace("curl", "curl --fail")
            succeed("sh", "-ec", code, cwd=tmp_path, env=environment(no_proxy="127.0.0.1"))
        assert "policy" in listed(own) and ok(own, "/health")
