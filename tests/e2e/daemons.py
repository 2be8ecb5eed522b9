"""Runs other projects' servers on loopback."""

import contextlib
import http.client
import os
import random
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from server import PATIENCE, eventually


def program(name):
    """Debian puts some of them in a folder that is on root's path alone."""
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    assert path, f"{name} is missing: ./run test installs it"
    return path


def optional_program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on the path; conda-forge has it")


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def _spare_ports():
    limits = Path("/proc/sys/net/ipv4/ip_local_port_range").read_text()
    ports = list(range(1024, int(limits.split()[0])))
    random.SystemRandom().shuffle(ports)
    for port in ports:
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        yield port


# Each is below those that the system hands out, so nothing takes it while its server is down.
SPARE_PORTS = _spare_ports()


def get(port, path):
    """The status and the body, or two of None if nothing listens."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, PATIENCE)) as connection:
        try:
            connection.request("GET", path)
        except ConnectionRefusedError:
            return None, None
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


@contextlib.contextmanager
def daemon(command, folder, ready, **variables):
    log = folder / f"{Path(command[0]).name}.log"
    with log.open("w") as file:
        process = subprocess.Popen(
            list(map(str, command)), stdout=file, stderr=file, env=os.environ | variables
        )

    def started():
        assert process.poll() is None, log.read_text()
        return ready()

    try:
        eventually(started)
        yield log
    finally:
        process.kill()
        process.wait()
