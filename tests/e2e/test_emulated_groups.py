"""Groups of real processes, whose GPUs are the emulator and whose NCCL is its stand-in."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from adapters import random_adapter
from admin_calls import AdminServer
from checkpoints import random_model, save_with_eos
from groups import TEXT, Process, is_running, node_flags, sizes, workers_of
from server import FREE_PORTS, eventually, run
from test_gpu import EMULATED, device_of, on_gpu
from test_group_faults import assert_lost, busy

GPUS = {"EMULATED_GPU_COUNT": "4"}
JOBS = [
    (1, {}),
    (40, {"model": "adapter"}),
    (19, {"sampling": {"temperature": 0.8, "top_p": 0.9, "seed": 1}, "n": 2}),
]


def answers(server, at_once=True):
    def ask(job):
        reply = server.generate(TEXT[: job[0]], 6, logprobs=3, **job[1])
        return reply.system_fingerprint, reply.choices

    with ThreadPoolExecutor(len(JOBS) if at_once else 1) as pool:
        return list(pool.map(ask, JOBS))


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    model = random_model(max_position_embeddings=200_000).to(torch.bfloat16)
    save_with_eos(model, folder / "base")
    random_adapter(model, folder / "adapter")
    return [folder / "base", f"--lora=adapter={folder / 'adapter'}", "--max-batch-tokens=37"]


@pytest.fixture(scope="module")
def on_one_gpu(flags):
    with on_gpu(*flags) as server:
        return answers(server, at_once=False)


@pytest.mark.parametrize(("shards", "stages"), [(3, 1), (2, 2)])
def test_a_crowd_gets_the_bits_of_one_gpu_until_a_worker_is_killed_in_a_step(
    flags, on_one_gpu, shards, stages
):
    with on_gpu(*flags, *sizes(shards, stages), env=GPUS) as server:
        assert device_of(server).startswith("cuda/emulator")
        assert answers(server) == on_one_gpu
        workers = workers_of(server.process)
        stream = busy(server)
        os.kill(workers[0], signal.SIGKILL)
        assert_lost(server, stream, "rank 1 has ended")
        eventually(lambda: not any(map(is_running, workers)))


def test_two_h100s_give_the_bits_of_one_on_their_fast_paths(flags, on_one_gpu):
    hopper = GPUS | {"EMULATED_GPU_SM": "90"}
    with on_gpu(*flags, env=hopper) as server:
        whole = answers(server, at_once=False)
    with on_gpu(*flags, *sizes(2), env=hopper) as server:
        assert "hopper-products" in device_of(server)
        assert answers(server) == whole != on_one_gpu


def test_weights_change_and_sleep_on_every_gpu_while_graphs_run(flags, on_one_gpu, tmp_path):
    other = random_model(seed=1, max_position_embeddings=200_000).to(torch.bfloat16)
    save_with_eos(other, tmp_path / "other")
    with on_gpu(tmp_path / "other", *flags[1:]) as server:
        with_other = answers(server, at_once=False)
    options = [*flags, *sizes(2), "--device=cuda", "--kv-cache-tokens=4096"]
    with AdminServer(tmp_path, *options, program=EMULATED, env=GPUS) as server:
        assert answers(server) == on_one_gpu
        old = server.stream([5], 4000)
        next(old)
        server.replace(tmp_path / "other")
        assert answers(server) == with_other != on_one_gpu
        assert old.cancel()
        server.post("/sleep?level=1")
        server.post("/wake_up")
        assert answers(server) == with_other
        server.replace(flags[0])
        server.load_adapter("adapter", flags[0].parent / "adapter")
        assert answers(server) == on_one_gpu


def test_a_worker_that_hangs_in_a_step_is_given_up(flags):
    with on_gpu(*flags, *sizes(2), "--rank-timeout=3", env=GPUS) as server:
        (worker,) = workers_of(server.process)
        stream = busy(server)
        os.kill(worker, signal.SIGSTOP)
        assert_lost(server, stream, "rank 1 has been silent")
        eventually(lambda: not is_running(worker))


def test_two_nodes_with_a_gpu_each_give_the_bits_of_one_and_stop_together(flags, on_one_gpu):
    common = [*flags, *node_flags(2)]
    second = ["serve", *common, "--device=cuda", "--node-rank=1"]
    with Process(*second, program=EMULATED, env={"NCCL_HOSTID": "second"}) as node:
        with on_gpu(*common) as server:
            assert answers(server) == on_one_gpu
        assert node.status() == 0, node.log()


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"EMULATED_GPU_COUNT": "1"}, "there is no GPU 1"),
        ({"EMULATED_NCCL_VERSION": "21212"}, "need NCCL 2.13.0 or later"),
        ({"EMULATED_NCCL_STALLS": "1"}, "step-timeout"),
    ],
    ids=["too-few-gpus", "old-nccl", "nccl-cannot-connect"],
)
def test_a_group_that_cannot_start_says_why(flags, env, words):
    options = ["--device=cuda", *sizes(2), "--step-timeout=3", *FREE_PORTS]
    result = run("serve", *flags, *options, program=EMULATED, env=GPUS | env)
    assert result.returncode == 1 and words in result.stderr, result.stderr
