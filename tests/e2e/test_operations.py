"""Clients that leave or stall, signals, and a machine that misbehaves."""

import contextlib
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import grpc
import pytest

from paths import SARDINE
from server import FREE_PORTS, PATIENCE, Server, environment, eventually, request, services

ENDLESS = 150_000  # Tokens: minutes of work.


def unforeseen(**fields):
    """Endless, but with a stop token, so the server cannot know that it will miss a deadline."""
    sampling = {"temperature": 0, "logit_bias": {"5": -100}}
    return request("a", ENDLESS, stopping={"stop_token_ids": [5]}, sampling=sampling, **fields)


def cpu_ticks(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rsplit(")", 1)[1].split()
    return int(fields[11]) + int(fields[12])


def comes_to_rest(process):
    def rests():
        before = cpu_ticks(process)
        time.sleep(0.3)
        return cpu_ticks(process) - before <= 1

    return eventually(rests)


@pytest.mark.parametrize("how", ["cancel", "deadline", "disconnect"])
@pytest.mark.parametrize("n", [1, 3])
def test_work_ends_when_the_client_leaves(tiny, how, n):
    before = tiny.load().packing.tokens
    with tiny.connect() as channel:
        generate = services.InferenceStub(channel).Generate
        timeout = 0.5 if how == "deadline" else PATIENCE
        call = generate.future(unforeseen(n=n), timeout=timeout)
        eventually(lambda: tiny.load().packing.tokens > before)
        if how == "cancel":
            call.cancel()
        if how != "disconnect":
            assert eventually(tiny.idle)
    assert eventually(tiny.idle)
    assert tiny.load().packing.tokens - before < ENDLESS
    assert comes_to_rest(tiny.process)


def test_a_full_queue_refuses_and_priority_orders_it(tiny_model):
    with Server(tiny_model, "--max-seqs", 1, "--max-queue", 2) as server:
        blocker = server.stream("a", ENDLESS)
        next(blocker)
        patient = server.stream("b", ENDLESS)
        eventually(lambda: server.load().queue.waiting == 1)
        urgent = server.stream("c", 5, priority=-1000)
        eventually(lambda: server.load().queue.waiting == 2)
        with pytest.raises(grpc.RpcError, match=r"(?s)RESOURCE_EXHAUSTED.*allow 3 sequences"):
            server.generate("d")
        blocker.cancel()
        assert list(urgent)[-1].usage.completion_tokens == 5
        patient.cancel()


def test_streams_that_nobody_reads_hold_up_neither_requests_nor_health(tiny_model):
    with Server(tiny_model, "--max-seqs", 256) as server:
        alone = server.generate("b", 20).choices
        streams = [server.stream("a", ENDLESS, logprobs=20) for _ in range(200)]
        eventually(lambda: server.load().queue.running == 200)
        assert server.serving()
        assert server.stub.Generate(request("b", 20), timeout=PATIENCE).choices == alone
        for stream in streams:
            stream.cancel()
        assert eventually(server.idle)


def test_pings_do_not_end_a_silent_call(tiny):
    # By gRPC's defaults the third ping would be the last.
    pings = [("grpc.keepalive_time_ms", 300), ("grpc.http2.max_pings_without_data", 0)]
    with tiny.connect(*pings) as channel, pytest.raises(grpc.RpcError) as caught:
        services.InferenceStub(channel).Generate(unforeseen(), timeout=4)
    assert caught.value.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    assert "even alone" not in caught.value.details()  # As it would be if it had not run.


def test_sigterm_drains(tiny_model):
    with Server(tiny_model, "--max-seqs", 1) as server, server.connect() as idle:
        states = []
        idle.subscribe(states.append, try_to_connect=True)
        eventually(lambda: grpc.ChannelConnectivity.READY in states)
        running = server.stream("a", ENDLESS)
        next(running)
        queued = server.stream("b", 50)
        eventually(lambda: server.load().queue.waiting == 1)
        server.process.terminate()
        eventually(lambda: states[-1] == grpc.ChannelConnectivity.IDLE)  # It was told to go.
        with server.connect() as late, pytest.raises(grpc.RpcError, match="shutting down"):
            services.InferenceStub(late).Generate(request("c"), timeout=PATIENCE)
        assert not server.serving() and server.serving("liveness")
        next(running)
        running.cancel()
        assert list(queued)[-1].usage.completion_tokens == 50
        assert server.process.wait(PATIENCE) == 0
        assert "timed out" not in server.log()


def test_a_watch_of_health_does_not_hold_up_the_exit():
    with Server("--no-model", "--drain-timeout", 3600) as server:
        watch = server.channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")
        next(watch)
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0


def test_a_drain_has_a_deadline_and_the_stream_ends_with_an_error(tiny_model):
    with Server(tiny_model, "--drain-timeout", 0) as server:
        stream = server.stream("a", ENDLESS)
        next(stream)
        server.process.terminate()
        with pytest.raises(grpc.RpcError):
            list(stream)
        assert server.process.wait(PATIENCE) == 0
        assert "the drain timed out" in server.log()


def test_a_second_signal_ends_the_process_at_once(tiny_model):
    with Server(tiny_model, "--drain-timeout", 3600) as server:
        stream = server.stream("a", ENDLESS)
        next(stream)
        server.process.terminate()
        eventually(lambda: not server.serving())
        server.process.send_signal(signal.SIGINT)
        server.expected_status = 128 + signal.SIGINT
        server.process.wait(PATIENCE)


def test_answers_outlive_the_model_files(model_copy):
    with Server(model_copy, "--no-prefix-cache") as server:
        before = server.generate("abc", 20, logprobs=2).choices
        weights = model_copy / "model.safetensors"
        for content in (bytes(weights.stat().st_size), b""):
            weights.write_bytes(content)
            assert server.generate("abc", 20, logprobs=2).choices == before


def test_a_log_that_nobody_reads_blocks_nothing(tiny_model):
    command = [SARDINE, "serve", tiny_model, *FREE_PORTS]
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=environment(), bufsize=0) as process:
        try:
            line = next(line for line in process.stderr if b"gRPC on" in line)
            with grpc.insecure_channel(line.split()[-1].decode()) as channel:
                stub = services.InferenceStub(channel)
                for _ in range(2000):
                    assert stub.Generate(request("a", 1), timeout=PATIENCE).choices
            process.terminate()
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()


def test_running_out_of_descriptors_neither_spins_nor_kills(tiny_model):
    with Server(tiny_model, prefix=["prlimit", "--nofile=64"]) as server:
        with contextlib.ExitStack() as sockets:
            for _ in range(100):
                sockets.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            # The other port's accept holds the last one while it waits.
            eventually(lambda: len(list(Path(f"/proc/{server.process.pid}/fd").iterdir())) >= 63)
            assert comes_to_rest(server.process)
        assert server.generate("a").choices


def test_the_log_has_the_memory_plan_and_no_prompt(tiny):
    tiny.generate("a secret")
    eventually(lambda: "8 prompt tokens" in tiny.log())
    assert re.search(r"memory: weights \d+ MiB, activations \d+ MiB, KV cache up to", tiny.log())
    assert "secret" not in tiny.log()
