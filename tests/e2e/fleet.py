"""Three replicas behind HAProxy and under Prometheus, which run the files in docker/."""

import contextlib
import csv
import json
import os
import re
import shutil
import signal
import urllib.parse

import yaml

from daemons import SPARE_PORTS, daemon, get, program
from paths import ROOT
from server import PATIENCE, Server, eventually, pb

DOCKER = ROOT / "docker"
KEY = "a-key-for-clients"
METADATA = [("authorization", f"Bearer {KEY}")]
PROMETHEUS_KEY = "a-key-for-prometheus"
REPLICAS = range(3)


class Fleet(contextlib.ExitStack):
    def __init__(self, model, folder):
        super().__init__()
        self._model = model
        self._folder = folder
        self._ports = [{"http": next(SPARE_PORTS), "grpc": next(SPARE_PORTS)} for _ in REPLICAS]
        self._running = [self.enter_context(contextlib.ExitStack()) for _ in REPLICAS]
        self.replicas = [None for _ in REPLICAS]
        self.callback(self.kill, *REPLICAS)
        (folder / "keys").write_text(f"{KEY}\n{PROMETHEUS_KEY}\n")

    def start(self, index, drain_delay=5):
        """Waits for the end of the replica that was there before, if there was one."""
        self._running[index].close()
        settings = {
            "--api-key-file": self._folder / "keys",
            "--http-port": self._ports[index]["http"],
            "--grpc-port": self._ports[index]["grpc"],
            "--drain-delay": drain_delay,
            "--drain-timeout": PATIENCE,
            "--threads": 1,
            "--max-queue": 4,
            "--max-seqs": 4,
            "--max-batch-tokens": 32 << index,  # So that they cut a prompt differently.
        }
        server = Server(self._model, *(f"{flag}={value}" for flag, value in settings.items()))
        self.replicas[index] = self._running[index].enter_context(server)

    def kill(self, *indices):
        for server in filter(None, (self.replicas[index] for index in indices)):
            server.process.kill()
            server.expected_status = server.process.wait()

    def running(self, index):
        get_load = self.replicas[index].stub.GetLoad
        return get_load(pb.GetLoadRequest(), metadata=METADATA, timeout=PATIENCE).queue.running

    def add_balancer(self, folder, **variables):
        """The shipped files, with our replicas' ports."""

        def move(line):
            port = self._ports[int(line[1]) - 1]["grpc" if line[2] else "http"]
            return f"replica{line[1]} 127.0.0.1:{port}{line[2] or ''}"

        hosts = (DOCKER / "haproxy/hosts.cfg").read_text()
        hosts, moved = re.subn(r"replica(\d) \S+:\d+( proto h2)?", move, hosts)
        assert moved == hosts.count("\n    server ") == 2 * len(REPLICAS)
        return self.enter_context(Balancer(hosts, folder, **variables))

    def add_prometheus(self):
        ports = [own["http"] for own in self._ports]
        return self.enter_context(prometheus(self._folder, ports))


@contextlib.contextmanager
def prometheus(parent, ports):
    """The shipped files, with those HTTP ports and a quicker pace."""
    folder = shutil.copytree(DOCKER / "prometheus", parent / "prometheus")
    config = yaml.safe_load((folder / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    (job,) = config["scrape_configs"]
    del job["dns_sd_configs"]
    job["static_configs"] = [{"targets": [f"127.0.0.1:{port}" for port in ports]}]
    job["authorization"]["credentials_file"] = str(folder / "key")
    (folder / "key").write_text(f"{PROMETHEUS_KEY}\n")
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    port = next(SPARE_PORTS)
    command = [
        program("prometheus"),
        f"--config.file={folder}/prometheus.yml",
        f"--storage.tsdb.path={folder}/data",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    with daemon(command, folder, lambda: get(port, "/-/ready")[0] == 200):
        yield Prometheus(port)


class Balancer(contextlib.ExitStack):
    """HAProxy with balancer.cfg, and with `replicas` as the text of its second file."""

    def __init__(self, replicas, folder, **variables):
        super().__init__()
        self.ports = {name: next(SPARE_PORTS) for name in ("http", "grpc", "status")}
        for name, port in self.ports.items():
            variables[f"BALANCER_{name.upper()}"] = f"127.0.0.1:{port}"
        (folder / "replicas.cfg").write_text(replicas)
        files = ["-f", DOCKER / "haproxy/balancer.cfg", "-f", folder / "replicas.cfg"]
        self.enter_context(daemon([program("haproxy"), *files], folder, self._listens, **variables))

    def _listens(self):
        return get(self.ports["status"], "/")[0] == 200

    @contextlib.contextmanager
    def frozen(self):
        """It then finds all at once what has happened meanwhile."""
        pid = int(re.search(r"for pid (\d+)", get(self.ports["status"], "/")[1])[1])
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)

    def rows(self):
        """Those of the status page that are about a replica."""
        rows = csv.DictReader(get(self.ports["status"], "/;csv")[1].splitlines())
        return [row for row in rows if row["svname"].startswith("replica")]

    def column(self, name, index):
        """A replica's value for each protocol."""
        own = f"replica{index + 1}"
        return {row["# pxname"]: row[name] for row in self.rows() if row["svname"] == own}

    def retries(self):
        return sum(int(row["wretr"]) + int(row["wredis"]) for row in self.rows())

    def wait_for(self, name, value, indices=REPLICAS):
        expected = {"http": value, "grpc": value}
        eventually(lambda: all(self.column(name, index) == expected for index in indices))


class Prometheus:
    def __init__(self, port):
        self._port = port

    def ask(self, route, **parameters):
        status, body = get(self._port, f"/api/v1/{route}?{urllib.parse.urlencode(parameters)}")
        assert status == 200, (parameters, body)
        return json.loads(body)["data"]

    def query(self, query):
        return self.ask("query", query=query)["result"]
