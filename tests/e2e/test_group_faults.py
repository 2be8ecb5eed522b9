"""Ranks that die, hang or differ."""

import os
import shutil
import signal
import socket

import grpc
import pytest
from safetensors.torch import load_file, save_file

from admin_calls import AdminServer
from checkpoints import random_model, save_with_eos
from groups import WIDE, Process, answers, is_running, node_flags, sizes, workers_of
from http_calls import ENDLESS, call, response, sent
from server import FREE_PORTS, Server, eventually, run


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_with_eos(random_model(**WIDE), tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def off_by_a_bit(model, tmp_path_factory):
    """In a layer that the last of two stages does not even hold."""
    folder = shutil.copytree(model, tmp_path_factory.mktemp("other") / "model")
    tensors = load_file(folder / "model.safetensors")
    tensors["model.layers.0.mlp.up_proj.weight"].view(-1).numpy().view("u1")[4000] ^= 1
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def assert_lost(server, stream, words):
    """The stream fails so that it may be retried, as does all that comes later."""
    with pytest.raises(grpc.RpcError) as failed:
        list(stream)
    assert failed.value.code() == grpc.StatusCode.UNAVAILABLE
    assert words in failed.value.details()
    status, reply = call(server, "/v1/completions", {"prompt": "a"})
    assert status == 503 and words in reply["error"]["message"]
    eventually(lambda: not server.serving() and not server.serving("liveness"))
    eventually(lambda: f"the group is lost, until the server is restarted: {words}" in server.log())


def busy(server):
    """A stream that keeps the ranks in steps for minutes."""
    stream = server.stream([5], 150_000)
    next(stream)
    return stream


@pytest.mark.parametrize(
    ("division", "rank", "how", "words"),
    [
        ((3, 1), 1, signal.SIGKILL, "rank 1 has ended"),
        ((2, 2), 3, signal.SIGKILL, "rank 3 has ended"),
        ((3, 1), 2, signal.SIGSTOP, "rank 2 has been silent for longer than rank-timeout"),
    ],
    ids=["shard-dies", "stage-dies", "shard-hangs"],
)
def test_a_worker_that_is_lost_in_a_step_fails_requests_and_health_and_leaves_no_process(
    model, division, rank, how, words
):
    with Server(model, *sizes(*division), "--rank-timeout=3") as server:
        workers = workers_of(server.process)
        stream = busy(server)
        with sent(server, "/v1/completions", ENDLESS) as connection:
            eventually(lambda: server.load().queue.running == 2)
            os.kill(workers[rank - 1], how)
            assert response(connection).status == 503
        assert_lost(server, stream, words)
        eventually(lambda: workers_of(server.process) == [])
        assert not any(map(is_running, workers))


def test_a_step_has_a_deadline_of_its_own(model):
    with Server(model, *sizes(2), "--rank-timeout=3600", "--step-timeout=2") as server:
        stream = busy(server)
        os.kill(workers_of(server.process)[0], signal.SIGSTOP)
        assert_lost(server, stream, "a step or a change has outlasted step-timeout")
        eventually(lambda: workers_of(server.process) == [])


def test_a_change_has_that_deadline_too(model, tmp_path):
    flags = [*sizes(2), "--rank-timeout=3600", "--step-timeout=2"]
    with AdminServer(tmp_path, model, *flags) as server:
        os.kill(workers_of(server.process)[0], signal.SIGSTOP)
        status, reply, _ = server.send("/update_weights_from_disk", {"model_path": model})
        assert status == 503 and "has outlasted step-timeout" in str(reply), reply
        eventually(lambda: not server.serving("liveness"))


def test_the_rank_that_hangs_is_named_and_not_one_whose_rows_wait_for_it(model):
    with Server(model, *sizes(2, 2), "--rank-timeout=3") as server:
        os.kill(workers_of(server.process)[2], signal.SIGSTOP)
        assert_lost(server, server.stream([5] * 500), "rank 3 has been silent")


def test_health_and_held_requests_fail_though_no_step_notices(model, tmp_path):
    with AdminServer(tmp_path, model, *sizes(2)) as server:
        server.post("/pause?mode=keep")
        held = server.stream([5])
        eventually(lambda: server.load().queue.waiting == 1)
        os.kill(workers_of(server.process)[0], signal.SIGKILL)
        assert_lost(server, held, "rank 1 has ended")


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_its_leader(model, how):
    with Server(model, *sizes(2, 2)) as server:
        workers = workers_of(server.process)
        os.kill(workers[0], signal.SIGSTOP)
        server.expected_status = 0 if how == signal.SIGTERM else -how
        server.process.send_signal(how)
        eventually(lambda: not any(map(is_running, workers)))
        eventually(lambda: server.process.poll() is not None)


def test_a_signal_to_every_process_lets_the_requests_finish(model):
    flags = [model, *node_flags(2, shards=2)]
    with Process("serve", *flags, "--node-rank=1") as node, Server(*flags) as server:
        node.await_line("ready as node 1")
        stream = server.stream([5], 300)
        first = next(stream)
        for process in (node.process, server.process):
            for pid in [*workers_of(process), process.pid]:
                os.kill(pid, signal.SIGTERM)
        assert sum(len(delta.choices[0].token_ids) for delta in [first, *stream]) == 300
        assert node.status() == 0, node.log()
        eventually(lambda: server.process.poll() is not None)


def test_three_nodes_give_the_same_bits_and_all_learn_which_worker_died(model):
    with Server(model) as server:
        whole = answers(server)
    flags = [model, *node_flags(3, shards=2)]
    with (
        Process("serve", *flags, "--node-rank=2") as last,
        Process("serve", *flags, "--node-rank=1") as middle,
        Server(*flags) as server,
    ):
        assert answers(server) == whole
        workers = [workers_of(each.process)[0] for each in (server, middle, last)]
        stream = busy(server)
        os.kill(workers[2], signal.SIGKILL)
        assert_lost(server, stream, "rank 5 on node 2 has ended")
        for node in (middle, last):
            assert node.status() == 1 and "rank 5 on node 2 has ended" in node.log()
        eventually(lambda: not any(map(is_running, workers)))


def test_a_node_ends_when_its_leader_hangs(model):
    flags = [model, *node_flags(2), "--rank-timeout=3"]
    with Process("serve", *flags, "--node-rank=1") as node, Server(*flags) as server:
        server.process.send_signal(signal.SIGSTOP)
        try:
            assert node.status() == 1 and "rank 0 on node 0 has been silent" in node.log()
        finally:
            server.process.send_signal(signal.SIGCONT)
        eventually(lambda: not server.serving("liveness"))


@pytest.mark.parametrize(
    ("own", "words"),
    [
        (None, "ranks 0 and 1 differ in their weights"),
        ("--kv-dtype=bf16", "or in settings that change answers"),
        ("--max-seqs=3", 'ranks 0 and 1 differ in max-seqs: "128" and "3"'),
    ],
)
def test_nodes_that_differ_refuse_to_start(model, off_by_a_bit, own, words):
    flags = node_flags(2)
    theirs = [off_by_a_bit] if own is None else [model, own]
    with Process("serve", *theirs, *flags, "--node-rank=1") as node:
        leader = run("serve", model, *FREE_PORTS, *flags)
        assert leader.returncode == 1 and words in leader.stderr, leader.stderr
        assert node.status() == 1 and words in node.log(), node.log()


def test_new_weights_that_differ_between_nodes_are_refused_and_the_old_ones_stay(
    model, off_by_a_bit, tmp_path
):
    # The same relative path leads each node to its own files.
    for name, weights in [("leader", model), ("node", off_by_a_bit)]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "next").symlink_to(weights)
    (tmp_path / "leader" / "only-here").symlink_to(model)
    flags = [model, *node_flags(2)]
    in_own_folder = ["env", "-C", tmp_path / "leader"]
    with (
        Process("serve", *flags, "--node-rank=1", "--lora-memory-mib=0", cwd=tmp_path / "node"),
        AdminServer(tmp_path, *flags, prefix=in_own_folder) as server,
    ):
        before = answers(server)
        for path, words in [("next", "differ in their weights"), ("only-here", "rank 1: ")]:
            status, reply, _ = server.send("/update_weights_from_disk", {"model_path": path})
            assert status == 400 and words in str(reply), reply
        assert answers(server) == before


def test_a_checkpoint_that_is_swapped_while_the_ranks_open_it_is_refused(
    model, off_by_a_bit, tmp_path
):
    latest = tmp_path / "latest"
    latest.symlink_to(model)
    flags = node_flags(2, shards=2)
    # A node starts its workers only once it has opened the model and reached its leader.
    with Process("serve", latest, *flags, "--node-rank=1") as node:
        node.await_line("waiting for the leader")
        latest.unlink()
        latest.symlink_to(off_by_a_bit)
        leader = run("serve", model, *FREE_PORTS, *flags)
        assert "ranks 2 and 3 have opened different files" in leader.stderr
        assert leader.returncode == node.status() == 1


def test_strangers_at_the_leaders_port_are_turned_away_and_the_port_then_closes(model):
    flags = [model, *node_flags(2)]
    address = ("127.0.0.1", flags[-1])
    with Process("serve", *flags, *FREE_PORTS) as leader:
        leader.await_line("for the other nodes")
        with socket.create_connection(address), socket.create_connection(address) as noisy:
            noisy.sendall(b"GET /\x1b[2J\n" * 100)
            wrong = run("serve", *flags, "--node-rank=1", "--tensor-parallel-size=2")
        assert wrong.returncode == 1
        assert "the leader is node 0 of 2, tensor-parallel-size 1" in wrong.stderr
        with Process("serve", *flags, "--node-rank=1"):
            leader.await_line("ready in")
            assert "\x1b" not in leader.log()
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(address)
