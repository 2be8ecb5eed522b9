"""Choosing a GGUF file on the hub, and refusing a model before its weights are downloaded."""

import json
import struct

import pytest

from gguf_models import rewrite
from hub_client import CDN, REPO, contents
from hub_client import client as client
from hub_client import hub as hub
from mock_hub import Fault
from quantized_checks import PROMPTS, scores
from server import FREE_PORTS, Server, run

NAMES = [
    "m-BF16.gguf",
    "m-F16.gguf",
    "m-Q4_K_M.gguf",
    "m-UD-Q4_K_M.gguf",
    "m.q4_k.gguf",
    "m_Q8_0.gguf",
]
PARTS = [f"Q6_K/m-Q6_K-0000{i}-of-00002.gguf" for i in (1, 2)]
FILES = {name: name.encode() for name in [*NAMES, *PARTS, "mmproj-F16.gguf", "README.md"]}


@pytest.mark.parametrize(
    ("tag", "files"),
    [
        (":Q4_K_M", ["m-Q4_K_M.gguf"]),
        (":q4_k_m@main", ["m-Q4_K_M.gguf"]),
        (":UD-Q4_K_M", ["m-UD-Q4_K_M.gguf"]),
        (":Q4_K", ["m.q4_k.gguf"]),
        (":F16", ["m-F16.gguf"]),
        (":Q8_0", ["m_Q8_0.gguf"]),
        (":m-BF16.gguf", ["m-BF16.gguf"]),
        (":Q6_K", PARTS),
        ("", ["m-Q4_K_M.gguf"]),
    ],
)
def test_a_tag_fetches_its_files_alone_and_only_once(tag, files, hub, client):
    commit = hub.publish(REPO, FILES)
    path = client.resolve(REPO + tag)
    snapshot = client.repo / "snapshots" / commit
    assert path == snapshot / files[0]
    assert contents(snapshot) == {name: FILES[name] for name in files}
    assert client.resolve(REPO + tag) == path and hub.requests == []
    assert client.python_download(files[0], local_files_only=True) == path


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        (["a-F16.gguf", "b-Q8_0.gguf"], "b-Q8_0.gguf"),
        (["mmproj.gguf", "x.gguf", "y.gguf"], "x.gguf"),
    ],
)
def test_with_no_tag_it_is_q8_0_or_else_the_first(names, chosen, hub, client):
    hub.publish(REPO, dict.fromkeys(names, b"GGUF"))
    assert client.resolve().name == chosen


@pytest.mark.parametrize("tag", ["", ":Q4_K_M"])
@pytest.mark.parametrize("ours", [True, False])
def test_a_cached_file_does_not_stand_in_for_a_better_match(tag, ours, hub, client):
    hub.publish(REPO, FILES)
    client.resolve(f"{REPO}:UD-Q4_K_M") if ours else client.python_download("m-UD-Q4_K_M.gguf")
    assert client.resolve(REPO + tag).name == "m-Q4_K_M.gguf"


def test_another_tag_comes_from_the_cached_commit_if_that_has_it(hub, client):
    hub.publish(REPO, FILES)
    first = client.resolve(f"{REPO}:F16")
    hub.publish(REPO, FILES | {"m-Q2_K.gguf": b"new"})
    assert client.resolve(f"{REPO}:Q8_0").parent == first.parent
    assert client.resolve(f"{REPO}:F16", HF_HUB_OFFLINE="1") == first
    assert client.resolve(f"{REPO}:Q2_K").read_bytes() == b"new"


def test_safetensors_come_first_unless_there_is_a_tag(hub, client):
    hub.publish(
        REPO, FILES | dict.fromkeys(["config.json", "tokenizer.json", "model.safetensors"], b"{}")
    )
    assert client.resolve(f"{REPO}:F16").name == "m-F16.gguf"
    assert client.resolve().is_dir()


def test_a_file_that_huggingface_hub_has_cached_serves_offline(hub, client):
    hub.publish(REPO, FILES)
    path = client.python_download("m-F16.gguf")
    for model in (f"{REPO}:F16", REPO):
        assert client.resolve(model, HF_HUB_OFFLINE="1") == path
    assert "no GGUF file with that tag is in the cache" in client.error(
        f"{REPO}:Q8_0", HF_HUB_OFFLINE="1"
    )


def test_a_tag_that_is_not_there_lists_those_that_are(hub, client):
    assert client.error(f"{REPO}:Q4_K_M").endswith("the model has no GGUF file")
    hub.publish(REPO, FILES | {"../m-Q5_K_M.gguf": b"x", "m-Q2_K-00001-of-00002.gguf": b"x"})
    tags = '"BF16", "F16", "Q2_K", "Q4_K_M", "Q6_K", "m_Q8_0", "q4_k"'
    assert client.error(f"{REPO}:Q5_K_M").endswith(f'with the tag "Q5_K_M"; its tags are {tags}')
    assert 'lacks "m-Q2_K-00002-of-00002.gguf"' in client.error(f"{REPO}:Q2_K")
    assert "no tag after the colon" in client.error(f"{REPO}:")
    assert "a tag goes before the revision" in client.error(f"{REPO}@main:F16")
    assert not [request for request in hub.requests if request.on_cdn]


def hub_environment(client):
    return {
        "HF_HOME": str(client.home),
        "HF_ENDPOINT": client.hub.url,
        "HF_HUB_CACHE": str(client.cache),
    }


@pytest.mark.parametrize("ignores_range", [False, True])
def test_the_server_starts_from_a_tag(ignores_range, converted, hub, client):
    hub.publish(REPO, {"m-F32.gguf": (converted / "llama-wide.gguf").read_bytes()})
    hub.faults.append(Fault(CDN, ignore_range=ignores_range))
    with (
        Server(f"{REPO}:F32", env=hub_environment(client)) as fetched,
        Server(converted / "llama-wide.gguf") as local,
    ):
        assert scores(fetched, PROMPTS[1]).equal(scores(local, PROMPTS[1]))


def refused_from_headers(client, model, *flags):
    """The error, once it is sure that no more than the start of any file was asked for."""
    done = run("serve", model, *FREE_PORTS, *flags, env=hub_environment(client))
    assert done.returncode == 1
    ranges = [request.headers.get("range", "") for request in client.hub.requests if request.on_cdn]
    assert all(0 < int(each.rpartition("-")[2] or 0) < 1 << 20 for each in ranges), ranges
    assert not [
        *client.repo.glob("snapshots/*/*.gguf"),
        *client.repo.glob("snapshots/*/*.safetensors"),
    ]
    return done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("keys", "flags", "message"),
    [
        ({"general.architecture": "mamba"}, [], '"mamba" is not supported'),
        (
            {"llama.feed_forward_length": 512},
            [],
            "tensor blk.0.ffn_gate.weight has shape [256, 256]",
        ),
        ({"tokenizer.ggml.pre": "new"}, [], 'tokenizer.ggml.pre = "new" is not supported'),
        ({}, ["--kv-cache-tokens=1000000000"], "not enough memory: the model needs"),
    ],
)
def test_a_gguf_file_is_refused_from_its_header(
    keys, flags, message, converted, hub, client, tmp_path
):
    hub.publish(
        REPO, {"m.gguf": rewrite(converted / "llama-wide.gguf", tmp_path / "m", keys).read_bytes()}
    )
    assert message in refused_from_headers(client, REPO, *flags)


def test_a_checkpoint_that_cannot_fit_is_refused_from_its_headers(converted, hub, client):
    """Its embedding alone has 2 TiB, which the mock claims and does not hold."""
    files = contents(converted / "llama-tied")
    stored = files.pop("model.safetensors")
    sizes = {48: 2**20, 300: 2**20}
    header, end = json.loads(stored[8 : 8 + struct.unpack("<Q", stored[:8])[0]]), 0
    del header["__metadata__"]
    for name, entry in header.items():
        shape = [sizes.get(size, size) for size in entry["shape"]]
        if name.endswith(("q_proj.weight", "o_proj.weight")):
            shape[name.endswith("o_proj.weight")] = 48
        start, end = end, end + 2 * shape[0] * (shape[1] if len(shape) > 1 else 1)
        entry.update(dtype="BF16", shape=shape, data_offsets=[start, end])
    text = json.dumps(header).encode()
    config = json.loads(files["config.json"]) | {
        "hidden_size": 2**20,
        "vocab_size": 2**20,
        "head_dim": 12,
    }
    files |= {"config.json": json.dumps(config).encode()}
    hub.publish(
        REPO, files | {"model.safetensors": (struct.pack("<Q", len(text)) + text).ljust(1 << 20)}
    )
    hub.faults.append(
        Fault("model.safetensors", "HEAD", headers={"X-Linked-Size": str(8 + len(text) + end)})
    )
    message = refused_from_headers(client, REPO)
    needed = int(message.partition("not enough memory: the model needs ")[2].split()[0])
    assert 1 <= needed * 2**20 / end < 1.05 and "MiB are available" in message


def test_a_checkpoint_that_lacks_a_tensor_is_refused_from_its_headers(converted, hub, client):
    files = contents(converted / "llama-wide")
    config = json.loads(files["config.json"]) | {"num_hidden_layers": 3}
    hub.publish(REPO, files | {"config.json": json.dumps(config).encode()})
    assert "tensor model.layers.2.input_layernorm.weight is missing" in refused_from_headers(
        client, REPO
    )
