"""Two nodes, each in a network namespace of its own, with a virtual cable between them."""

import json

import pytest

from checkpoints import random_model, save_with_eos
from groups import WIDE, sizes
from paths import SARDINE
from server import run

# Its arguments are the command of both nodes. Each has only the cable, and not even loopback.
# Once the leader has loaded, AFTER runs beside it.
TWO_NODES = r"""
set -eu
unshare --net sh -c 'echo >"$0/apart"; until [ -e "$0/cabled" ]; do sleep 0.01; done; exec "$@"' \
  "$FOLDER" "$@" --node-rank 1 2>"$FOLDER/node.log" &
node=$!
until [ -e "$FOLDER/apart" ]; do sleep 0.01; done
ip link add near type veth peer name far netns $node
ip address add 192.0.2.1/24 dev near
ip link set near up
nsenter -t $node -n sh -c 'ip address add 192.0.2.2/24 dev far && ip link set far up'
echo >"$FOLDER/cabled"
"$@" &
leader=$!
eval "$AFTER"
wait $leader && echo leader 0 || echo leader $?
wait $node && echo node 0 || echo node $?
"""
NAMESPACES = ["--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


def on_two_nodes(folder, *args, after=":"):
    if (tried := run(*NAMESPACES, "true", program="unshare")).returncode != 0:
        pytest.skip(f"this system allows no network namespace: {tried.stderr}")
    flags = [*sizes(2, 2), "--nnodes=2", "--master-addr=192.0.2.1", "--rank-timeout=3"]
    variables = {"FOLDER": str(folder), "AFTER": after, "PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
    command = ["sh", "-c", TWO_NODES, "sh", SARDINE, *args, *flags]
    return run(*NAMESPACES, *command, program="unshare", env=variables)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_with_eos(random_model(**WIDE), tmp_path_factory.mktemp("model"))


def write_requests(path, lengths, tokens):
    fields = {"max_tokens": tokens, "ignore_eos": True, "logprobs": 3}
    path.write_text(
        "\n".join(json.dumps({"prompt": "ab" * n, "seed": n} | fields) for n in lengths)
    )
    return path


def bodies(path):
    found = [json.loads(line)["response"]["body"] for line in path.read_text().splitlines()]
    return [(body["system_fingerprint"], body["choices"]) for body in found]


def test_two_stages_in_two_namespaces_give_the_bits_of_one_process(model, tmp_path):
    requests = write_requests(tmp_path / "in.jsonl", range(1, 200, 20), 12)
    assert run("batch", model, requests, tmp_path / "whole.jsonl").returncode == 0
    result = on_two_nodes(tmp_path, "batch", model, requests, tmp_path / "divided.jsonl")
    assert result.stdout == "leader 0\nnode 0\n", result.stderr
    assert len(bodies(tmp_path / "whole.jsonl")) == 10
    assert bodies(tmp_path / "divided.jsonl") == bodies(tmp_path / "whole.jsonl")


def test_both_nodes_give_up_when_the_cable_is_cut(model, tmp_path):
    requests = write_requests(tmp_path / "in.jsonl", [1], 150_000)
    cut = 'until grep -q ready "$FOLDER/node.log"; do sleep 0.01; done; ip link set near down'
    result = on_two_nodes(tmp_path, "batch", model, requests, tmp_path / "out.jsonl", after=cut)
    assert result.stdout == "leader 1\nnode 1\n", result.stderr
    assert "rank 2 on node 1 has been silent" in result.stderr
    assert "rank 0 on node 0 has been silent" in (tmp_path / "node.log").read_text()
