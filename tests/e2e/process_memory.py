"""What a server's process takes, and a way to make gRPC hold on to memory."""

import re
import struct
from pathlib import Path

import pytest

from server import run

CHECK = "/grpc.health.v1.Health/Check"


def status_bytes_of(pid, name):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(rf"{name}:\s*(\d+) kB", status)[1]) << 10


def status_bytes(server, name):
    return status_bytes_of(server.process.pid, name)


def peak_bytes(server):
    return status_bytes(server, "VmHWM")


def resident_bytes(server):
    return status_bytes(server, "VmRSS")


def cgroup(size):
    """As the server sees one. Nothing enforces it, so the test compares the peak with it."""
    script = f'mount -t tmpfs none "$0" && echo {size} > "$0/memory.max" && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "/sys/fs/cgroup"]
    if (tried := run(*prefix[1:], "true", program=prefix[0])).returncode != 0:
        pytest.skip(f"this system allows no mount in a namespace: {tried.stderr}")
    return prefix


def frame(kind, flags, stream, payload):
    return struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload


def send_half_a_message(connection, size):
    """Over HTTP/2 by hand. It ends when the server resets the call, or else with an OSError."""
    fields = {":method": "POST", ":scheme": "http", ":path": CHECK, ":authority": "x"}
    fields |= {"content-type": "application/grpc", "te": "trailers"}
    literals = "".join(f"\0{chr(len(k))}{k}{chr(len(v))}{v}" for k, v in fields.items()).encode()
    connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0, b""))
    connection.sendall(frame(1, 4, 1, literals) + frame(0, 0, 1, struct.pack(">BI", 0, 2 * size)))
    windows, piece = [65535 - 5] * 2, 1 << 14  # The connection's, and the call's.
    connection.settimeout(1)
    with connection.makefile("rb") as replies:
        while size > 0:
            if min(windows) >= piece:
                connection.sendall(frame(0, 0, 1, bytes(piece)))
                size, windows = size - piece, [window - piece for window in windows]
                continue
            head = replies.read(9)
            payload = replies.read(int.from_bytes(head[:3]))
            if not head or head[3] in (3, 7):  # RST_STREAM, GOAWAY
                return
            if head[3] == 8:  # WINDOW_UPDATE
                windows[head[8]] += int.from_bytes(payload)
