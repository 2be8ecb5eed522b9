"""The Compose file and what it mounts, as each one's own tool reads it. No container is run."""

import contextlib
import json
import os
import re
import shutil
import signal

import pytest
import yaml

from daemons import SPARE_PORTS, optional_program, output, program
from fleet import DOCKER, Balancer
from fleet_clients import Grpc, Http
from mock_dns import MockDns
from server import Server, eventually, run


def services_of(*files, **variables):
    compose = optional_program("docker-compose")
    if output(compose, "version", "--short").startswith("1."):
        pytest.skip("docker-compose on the path is version 1; conda-forge has a later one")
    command = [compose, *(f"--file={DOCKER / file}" for file in files), "config", "--format=json"]
    return json.loads(output(*command, env={"PATH": os.environ["PATH"], **variables}))["services"]


@pytest.fixture(scope="module")
def services():
    return services_of("compose.yaml")


def test_the_gpu_replica_has_a_shard_for_each_gpu():
    sardine = services_of("compose.yaml", "compose.cuda.yaml", GPUS="4", REPLICAS="3")["sardine"]
    (gpus,) = sardine["deploy"]["resources"]["reservations"]["devices"]
    assert gpus["count"] == int(sardine["environment"]["SARDINE_TENSOR_PARALLEL_SIZE"]) == 4
    assert sardine["deploy"]["replicas"] == 1 and sardine["build"]["args"] == {"DEVICE": "cuda"}
    assert int(sardine["shm_size"]) >= 1 << 30


def test_only_loopback_is_published(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_what_is_mounted_exists(services):
    volumes = [volume for service in services.values() for volume in service["volumes"]]
    sources = [volume["source"] for volume in volumes if volume["type"] == "bind"]
    assert sources and all(map(os.path.exists, sources))


def test_a_drain_ends_before_docker_kills():
    sardine = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]["sardine"]
    drain = sum(sardine["environment"][f"SARDINE_DRAIN_{part}"] for part in ("DELAY", "TIMEOUT"))
    assert drain < int(sardine["stop_grace_period"].removesuffix("s"))


@pytest.mark.parametrize("replicas", ["compose.cfg", "hosts.cfg"])
def test_haproxy_takes_its_files_without_a_warning(replicas):
    files = ["-f", DOCKER / "haproxy/balancer.cfg", "-f", DOCKER / "haproxy" / replicas]
    output(program("haproxy"), "-c", "-dW", *files)


def test_haproxy_follows_the_replicas_that_dns_names(tiny_model, tmp_path):
    http_port, grpc_port = next(SPARE_PORTS), next(SPARE_PORTS)
    flags = [f"--http-port={http_port}", f"--grpc-port={grpc_port}", "--drain-delay=3600"]

    def replica(host):
        server = stack.enter_context(Server(tiny_model, f"--host={host}", "--threads=1", *flags))
        server.expected_status = -signal.SIGKILL
        stack.callback(server.process.kill)
        dns.addresses.append(host)
        return server

    def in_use(count):
        up = [row["# pxname"] for row in balancer.rows() if row["check_status"].endswith("L7OK")]
        return up == count * ["http"] + count * ["grpc"]

    with contextlib.ExitStack() as stack:
        dns = stack.enter_context(MockDns("sardine"))
        text = (DOCKER / "haproxy/compose.cfg").read_text()
        ours = {"127.0.0.11:53": dns.address, "8000": http_port, "50051": grpc_port}
        text = re.sub("|".join(ours), lambda found: str(ours[found[0]]), text)
        balancer = stack.enter_context(Balancer(text, tmp_path))
        first = replica("127.0.0.1")
        eventually(lambda: in_use(1))
        replica("127.0.0.2")
        eventually(lambda: in_use(2))
        first.process.terminate()  # Its ports stay open, and only /health tells.
        eventually(lambda: in_use(1))
        first.process.kill()
        with Grpc(balancer.ports["grpc"]) as grpc, Http(balancer.ports["http"]) as http:
            assert grpc.answer()[0] == http.answer()[0]


def test_prometheus_takes_its_files(tmp_path):
    config = shutil.copytree(DOCKER / "prometheus", tmp_path / "copy") / "prometheus.yml"
    config.write_text(config.read_text().replace("/run/secrets", str(tmp_path)))
    (tmp_path / "prometheus_key").write_text("key")
    assert "rules found" in output(program("promtool"), "check", "config", config)


def test_every_variable_in_the_folder_is_a_setting():
    files = [DOCKER / "Dockerfile", *DOCKER.rglob("*.yaml")]
    names = {name for file in files for name in re.findall(r"SARDINE_(\w+)", file.read_text())}
    flags = re.findall(r"--([\w-]+)", run("serve", "--help").stdout)
    assert names - {flag.upper().replace("-", "_") for flag in flags} == {"MODEL"}
