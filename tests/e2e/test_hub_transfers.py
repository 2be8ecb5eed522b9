"""Downloads that break, stall, are killed or run side by side."""

import re
import subprocess
import time
from email.utils import formatdate

import pytest
from huggingface_hub.utils import WeakFileLock

from hub_client import (
    CDN,
    MIB,
    NEEDED,
    WEIGHTS,
    WEIGHTS_HASH,
    assert_python_can_finish,
    contents,
    ranges,
    start_and_stall,
)
from hub_client import client as client
from hub_client import hub as hub
from mock_hub import PATIENCE, Fault, etag


def waits_for_lock(process: subprocess.Popen) -> bool:
    return any("waiting for another process" in line for line in process.stderr)


def test_resumes_for_as_long_as_it_gets_further(hub, client):
    hub.faults.append(Fault(CDN, cut_after=MIB))
    assert contents(client.resolve()) == NEEDED
    assert ranges(hub) == [None] + [f"bytes={n * MIB}-" for n in range(1, 6)]


@pytest.mark.parametrize(
    "fault",
    [{"ignore_range": True}, {"status": 416}, {"headers": {"Content-Range": "bytes 5-9/10"}}],
)
def test_starts_again_if_the_server_cannot_resume(hub, client, fault):
    hub.faults += [Fault(CDN, times=1, cut_after=MIB), Fault(CDN, times=1, **fault)]
    assert contents(client.resolve()) == NEEDED
    assert ranges(hub) == [None, f"bytes={MIB}-"] + ([] if "ignore_range" in fault else [None])


def test_stall_times_out_and_resumes(hub, client):
    hub.faults.append(Fault(CDN, times=1, stall_after=1000))
    assert contents(client.resolve(HF_HUB_DOWNLOAD_TIMEOUT="1")) == NEEDED
    assert "timed out; retrying" in client.log and "bytes=1000-" in ranges(hub)


def test_passing_errors_are_retried(hub, client):
    hub.faults += [
        Fault("/revision/", times=2, status=429),
        Fault(WEIGHTS, "HEAD", times=2, status=502),
        Fault(CDN, times=2, status=503, body=b"<html>"),
    ]
    assert contents(client.resolve()) == NEEDED
    assert client.log.count("retrying") == 6


@pytest.mark.parametrize(
    ("path", "method", "status", "headers"),
    [
        ("/revision/", "GET", 429, {"RateLimit": '"pages";r=7;t=900, "api";r=0;t=1'}),
        ("/resolve/.*/config.json", "HEAD", 429, {"Retry-After": "1"}),
        (CDN, "GET", 503, {"Retry-After": "1"}),
    ],
)
def test_waits_as_long_as_it_is_told(hub, client, path, method, status, headers):
    hub.faults.append(Fault(path, method, times=1, status=status, headers=headers))
    assert contents(client.resolve()) == NEEDED
    first, second, *_ = (r.time for r in hub.requests if re.search(path, r.path))
    assert second - first >= 1
    assert "the hub asks for a wait of 1 s; retrying" in client.log


def test_a_wait_past_the_limit_is_not_begun(hub, client):
    tomorrow = formatdate(time.time() + 86400, usegmt=True)
    for headers in [{"RateLimit": '"api"; r=0; t=601'}, {"Retry-After": tomorrow}]:
        hub.requests.clear()
        hub.faults[:] = [Fault("/revision/", status=429, headers=headers)]
        assert "s, and the limit is 600 s" in client.error() and len(hub.requests) == 1


@pytest.mark.parametrize("value", ["soon", "-5", '"api";r=0;t=-5', '"api";r=0;t=' + "9" * 30])
def test_a_wait_that_makes_no_sense_is_passed_over(hub, client, value):
    headers = {"RateLimit": value, "Retry-After": value}
    hub.faults.append(Fault("/revision/", times=1, status=429, headers=headers))
    assert contents(client.resolve()) == NEEDED and "asks for a wait" not in client.log


@pytest.mark.parametrize(
    "fault", [{"status": 500}, {"cut_after": 10}, {"cut_after": MIB, "ignore_range": True}]
)
def test_retries_are_bounded(hub, client, fault):
    hub.faults.append(Fault(CDN, **fault))
    assert "gave up after 3 retries" in client.error()
    assert len(ranges(hub)) == 4


@pytest.mark.parametrize("name", ["config.json", WEIGHTS])
def test_wrong_content_never_gets_a_name(hub, client, name):
    hub.faults.append(Fault(f"(cdn|resolve-cache).*/{name}", body=bytes(len(NEEDED[name]))))
    assert f"{name}: hash mismatch" in client.error()
    assert list(client.repo.glob(f"blobs/{etag(name, NEEDED[name])}*")) == []


@pytest.mark.parametrize("size", [100, 6 * MIB, 7 * MIB])
def test_bad_leftover_is_replaced(client, size):
    client.partial.parent.mkdir(parents=True)
    client.partial.write_bytes(bytes(size))
    assert contents(client.resolve()) == NEEDED


@pytest.mark.parametrize(
    ("status", "advice"),
    [
        (401, "if the model is private or gated, set HF_TOKEN"),
        (404, "if it is private, set HF_TOKEN"),
        (429, "try again in a few minutes, or set HF_TOKEN for a higher limit"),
    ],
)
@pytest.mark.parametrize("halfway", [False, True])
def test_refusal_says_what_to_do_and_spoils_nothing(hub, client, tmp_path, status, advice, halfway):
    if halfway:  # The first request for the weights gets through, and is cut.
        hub.faults += [Fault(f"/resolve/.*/{WEIGHTS}", times=1), Fault(CDN, cut_after=MIB)]
    hub.faults.append(Fault(f"/resolve/.*/{WEIGHTS if halfway else 'config.json'}", status=status))
    error = client.error()
    assert f"HTTP {status}" in error and advice in error
    assert ("run again to resume" in error) == (halfway and status == 429)
    assert "not in the cache" in client.error(HF_HUB_OFFLINE="1")
    hub.faults.clear()
    assert_python_can_finish(client, tmp_path / "copy")
    assert contents(client.resolve()) == NEEDED
    assert ranges(hub) == [f"bytes={MIB}-" if halfway else None]


def test_kill_leaves_no_lock_and_loses_no_bytes(hub, client, tmp_path):
    with start_and_stall(client) as process:
        process.kill()
    assert_python_can_finish(client, tmp_path / "copy")
    assert "not in the cache" in client.error(HF_HUB_OFFLINE="1")
    assert contents(client.resolve()) == NEEDED
    assert ranges(hub) == [f"bytes={MIB}-"] and "waiting" not in client.log


def test_waiting_process_takes_over_from_a_killed_one(hub, client):
    first = start_and_stall(client)
    second = client.start()
    assert waits_for_lock(second)
    first.kill()
    assert contents(client.finish(second)) == NEEDED
    assert ranges(hub) == [None, f"bytes={MIB}-"]


def test_two_processes_download_once(hub, client):
    first = start_and_stall(client)
    second = client.start()
    assert waits_for_lock(second)
    hub.release.set()
    folder = client.finish(first)
    assert client.finish(second) == folder and contents(folder) == NEEDED
    assert ranges(hub) == [None]


def test_processes_that_start_together_agree(hub, client):
    [folder] = {client.finish(process) for process in [client.start() for _ in range(4)]}
    assert contents(folder) == NEEDED and ranges(hub) == [None]


def test_lock_is_shared_with_python(hub, client):
    lock = client.cache / ".locks" / client.repo.name / f"{WEIGHTS_HASH}.lock"
    with start_and_stall(client) as process:
        with pytest.raises(TimeoutError), WeakFileLock(lock, timeout=0.1):
            pass
        process.kill()
    with WeakFileLock(lock, timeout=PATIENCE):
        process = client.start()
        assert waits_for_lock(process)
    assert contents(client.finish(process)) == NEEDED
