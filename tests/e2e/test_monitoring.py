"""Metrics, logs and health: what an operator sees."""

import json
import re
import socket
import subprocess
from types import SimpleNamespace

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from http_calls import call, ok, response, sent
from paths import ROOT, SARDINE
from scrape import Scrape
from server import PATIENCE, Server, environment, eventually, request, run

AWKWARD = 'a "name" \\ with {braces}, é'


def test_the_series_count_what_was_done(tiny_model):
    flags = ["--served-model-name", AWKWARD, "--no-speculation", "--kv-cache-tokens=256"]
    with Server(tiny_model, *flags) as server:
        server.generate("x" * 40, 5)
        ok(server, "/v1/completions", {"prompt": "x" * 40, "max_tokens": 3, "ignore_eos": True})
        assert call(server, "/v1/completions", {})[0] == 400
        eventually(lambda: 'code="400"' in Scrape(server).text)
        series = Scrape(server)
        for name, value in {
            "vllm:prompt_tokens_total": 80,
            "vllm:generation_tokens_total": 8,
            "vllm:request_success_total": 2,
            "vllm:prefix_cache_queries_total": 80,
            "vllm:prefix_cache_hits_total": 32,
            "vllm:time_to_first_token_seconds_count": 2,
            "vllm:inter_token_latency_seconds_count": 6,
            "vllm:request_time_per_output_token_seconds_count": 2,
            "vllm:request_generation_tokens_sum": 8,
            "vllm:num_requests_running": 0,
            "sardine_pack_tokens_sum": 40 + 4 + 8 + 2,
            "sardine_pack_sequences_count": 8,
        }.items():
            assert series(name, model_name=AWKWARD) == value, name
        parts = [
            series(f"vllm:request_{p}_time_seconds_sum") for p in ("queue", "prefill", "decode")
        ]
        assert sum(parts) == pytest.approx(series("vllm:e2e_request_latency_seconds_sum"))
        assert series("vllm:cache_config_info", block_size="16", num_gpu_blocks="16") == 1
        for protocol, code in [("grpc", "OK"), ("http", "200"), ("http", "400")]:
            assert series("sardine_responses_total", protocol=protocol, code=code) == 1

        server.generate("y" * 20, 150, n=4, sampling={"seed": 1})  # More than the pool holds.
        series, load = Scrape(server), server.load()
        assert series("vllm:num_preemptions_total") == load.queue.preemptions > 0
        assert series("sardine_padding_avoided_tokens_total") == load.packing.padding_avoided
        assert series("sardine_mask_cache_hits_total") == load.mask_cache.hits
        assert series("sardine_mask_cache_misses_total") == load.mask_cache.misses > 0


def test_the_gauges_that_routers_read_follow_the_queue(tiny_model):
    with Server(tiny_model, "--max-seqs", 1) as server:
        streams = [server.stream("a", 150_000) for _ in range(3)]
        eventually(lambda: Scrape(server)("vllm:num_requests_running") == 1)
        eventually(lambda: Scrape(server)("vllm:num_requests_waiting") == 2)
        assert 0 < Scrape(server)("vllm:kv_cache_usage_perc") < 1
        for stream in streams:
            stream.cancel()
        eventually(lambda: Scrape(server)("vllm:kv_cache_usage_perc") == 0)


def test_the_manual_names_each_series(tiny):
    manual = (ROOT / "docs" / "operations.md").read_text()
    served = set(re.findall(r"^# TYPE (\S+)", Scrape(tiny).text, re.MULTILINE))
    assert served == set(re.findall(r"`((?:vllm:|sardine_|process_)\w+)", manual))


def test_a_json_log_has_request_ids_and_no_text_of_a_request(tiny_model):
    with Server(tiny_model, "--log-format=json", "--log-level=debug") as server:
        given = [("x-request-id", 'by"grpc')]
        _, done = server.stub.Generate.with_call(request("a secret"), metadata=given)
        assert dict(done.trailing_metadata())["x-request-id"] == 'by"grpc'
        for body in ({"prompt": "a secret"}, {"prompt": "a", "n": "a secret"}):
            with sent(server, "/v1/completions", body) as connection, response(connection) as reply:
                eventually(lambda: reply.headers["x-request-id"] in server.log())
        lines = [json.loads(line) for line in server.log().splitlines()]
        assert all({"time", "level", "message"} <= line.keys() for line in lines)
        first, second, refused = (line for line in lines if "request_id" in line)
        assert first["request_id"] == 'by"grpc' and first["completion_tokens"] == 8
        assert second["prompt_tokens"] == 8
        assert (refused["route"], refused["code"]) == ("/v1/completions", "400")
        assert "secret" not in server.log()


def test_a_failure_to_start_is_in_the_json_log(tmp_path):
    result = run("serve", tmp_path, "--grpc-port=0", "--http-port=0", "--log-format=json")
    last = json.loads(result.stderr.splitlines()[-1])
    assert result.returncode == 1 and last["level"] == "error" and "config.json" in last["message"]


def health(server, channel):
    """Readiness and liveness, on which the two ports must agree."""
    check = health_pb2_grpc.HealthStub(channel).Check
    asks = [health_pb2.HealthCheckRequest(service=name) for name in ("", "liveness")]
    replies = [check(ask, timeout=PATIENCE, wait_for_ready=True) for ask in asks]
    by_grpc = [reply.status == reply.SERVING for reply in replies]
    assert by_grpc == [call(server, path)[0] == 200 for path in ("/health", "/health/live")]
    return by_grpc


def test_a_server_that_is_loading_is_alive_and_not_ready(tmp_path):
    loopback = ("127.0.0.1", 0)
    with socket.create_server(loopback) as first, socket.create_server(loopback) as second:
        ports = SimpleNamespace(port=first.getsockname()[1], http_port=second.getsockname()[1])
    with socket.create_server(loopback) as silent_hub:
        silent_hub.settimeout(PATIENCE)
        endpoint = f"http://127.0.0.1:{silent_hub.getsockname()[1]}"
        env = environment(HF_ENDPOINT=endpoint, HF_HUB_CACHE=str(tmp_path), HF_HUB_OFFLINE="0")
        flags = [f"--grpc-port={ports.port}", f"--http-port={ports.http_port}"]
        with subprocess.Popen([SARDINE, "serve", "org/tiny", *flags], env=env) as process:
            try:
                channel = grpc.insecure_channel(f"127.0.0.1:{ports.port}")
                with silent_hub.accept()[0], channel:
                    assert health(ports, channel) == [False, True]
                    status, reply = call(ports, "/v1/completions", {"prompt": "a"})
                    assert status == 503 and "loading" in reply["error"]["message"]
                    assert Scrape(ports)("sardine_ready") == 0
            finally:
                process.kill()


def test_during_the_drain_delay_it_is_alive_and_not_ready_and_still_serves(tiny_model):
    with Server(tiny_model, "--drain-delay", 3600) as server:
        assert health(server, server.channel) == [True, True]
        server.process.terminate()
        eventually(lambda: "no longer ready" in server.log())
        assert health(server, server.channel) == [False, True]
        assert server.generate("a").choices
        assert ok(server, "/v1/completions", {"prompt": "a"})["choices"]
        server.expected_status = 143  # By the second signal.
