"""The hub client's errors: bad names, models, answers and disks."""

import resource
import shutil
import subprocess
from pathlib import Path

import pytest

from hub_client import (
    INDEX,
    MIB,
    NEEDED,
    REPO,
    SMALL,
    UNNEEDED,
    WEIGHTS,
    assert_python_can_finish,
    contents,
    index_of,
    ranges,
    start_and_stall,
)
from hub_client import client as client
from hub_client import hub as hub
from mock_hub import Fault


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 8 MiB, mounted in the namespace of a child and reached through that."""
    folder = tmp_path / "disk"
    folder.mkdir()
    script = 'mount -t tmpfs -o size=8m none "$0" && echo mounted && cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **pipes) as child:
        if (answer := child.stdout.readline().strip()) != "mounted":
            pytest.skip(f"this system allows no mount in a namespace: {answer}")
        yield Path(f"/proc/{child.pid}/root{folder}")


def fill(disk: Path) -> Path:
    """Takes all the room that is left, in a file that is returned."""
    ballast = disk / "ballast"
    with pytest.raises(OSError, match="No space left"):
        ballast.write_bytes(bytes(9 * MIB))
    return ballast


@pytest.mark.parametrize(
    ("model", "env", "words", "requests"),
    [
        ("./org/name", {}, "no such folder", 0),
        ("org/na me", {}, "not a valid hub id", 0),
        (REPO, {"HF_HUB_OFFLINE": "1"}, "offline (HF_HUB_OFFLINE): not in the cache", 0),
        (REPO, {"HF_ENDPOINT": "127.0.0.1:x"}, "HF_ENDPOINT must be", 0),
        ("org/other", {}, "private or gated, set HF_TOKEN", 1),
        ("org/other", {"HF_TOKEN": "hf_any"}, "no such model (HTTP 404", 1),
        (f"{REPO}@v9", {}, 'no revision "v9"', 1),
    ],
)
def test_model_that_is_not_there(hub, client, model, env, words, requests):
    assert words in client.error(model, **env)
    assert len(hub.requests) == requests and not client.home.exists()


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (SMALL | UNNEEDED, "no safetensors weights"),
        ({"config.json": b"{}", WEIGHTS: b"1"}, "no tokenizer.json"),
        ({"tokenizer.json": b"{}", WEIGHTS: b"1"}, "no config.json"),
        (SMALL | UNNEEDED | index_of("extra.safetensors", "gone.bin"), 'names "gone.bin"'),
        (SMALL | index_of("../../../../x.bin") | {"../../../../x.bin": b"1"}, "outside the model"),
        (SMALL | index_of("/x.bin") | {"/x.bin": b"1"}, "outside the model"),
        (NEEDED | {"modules.json": b'[{"path": "../../x"}]'}, "outside the model"),
        (NEEDED | {"modules.json": b'[{"path": "a/../../x"}]'}, "outside the model"),
        (NEEDED | {"modules.json": b"[" + b"{}," * 64 + b"{}]"}, "more than 64 modules"),
        (NEEDED | {"modules.json": b"{}"}, "modules.json must be an array"),
        (SMALL | index_of(), "names no shards"),
        (SMALL | {INDEX: b"{"}, "not valid JSON"),
    ],
)
def test_model_that_cannot_be_served(hub, client, files, words):
    hub.publish(REPO, files)
    assert words in client.error()
    assert not any(request.path.endswith((".bin", ".safetensors")) for request in hub.requests)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (Fault("/revision/", body=b"<html>Log in</html>"), "not a commit"),
        (Fault("/revision/", body=b'{"sha": "../../../x", "siblings": []}'), "not a commit"),
        (Fault("/revision/", status=302, headers={"Location": "again"}), "too many redirects"),
        (Fault("/revision/", status=302, headers={"Location": "file:///nowhere"}), "non-HTTP"),
        (Fault(WEIGHTS, "HEAD", headers={"X-Linked-Etag": '"../../../x"'}), "not a hash"),
        (Fault(WEIGHTS, "HEAD", headers={"X-Repo-Commit": "../../../x"}), "another commit"),
        (Fault(WEIGHTS, "HEAD", headers={"X-Linked-Size": "-1"}), "file's size"),
        (Fault(WEIGHTS, "HEAD", headers={"X-Linked-Size": "5"}), "more than the 5 bytes"),
        (Fault(WEIGHTS, "HEAD", headers={"X-Linked-Size": str(1 << 62)}), "the disk is full"),
        (Fault(WEIGHTS, "HEAD", status=404), "does not serve it"),
    ],
)
def test_bad_answers(hub, client, tmp_path, fault, words):
    hub.faults.append(fault)
    assert words in client.error()
    assert list(tmp_path.rglob("x*")) == [] and not client.blob.exists()


def test_a_name_too_long_for_a_url_is_an_error(hub, client):
    name = " " * (9 * MIB) + ".safetensors"
    hub.publish(REPO, SMALL | index_of(name) | {name: b"1"})
    assert "too long" in client.error()


def test_names_in_the_listing_make_no_path(hub, client, tmp_path):
    names = ["../x", "../../../../x/config.json", f"{tmp_path}/x.safetensors"]
    hub.publish(REPO, NEEDED | dict.fromkeys(names, b"1"))
    assert contents(client.resolve()) == NEEDED
    assert list(tmp_path.rglob("x*")) == []


def test_cached_ref_leads_only_to_a_snapshot(client):
    folder = client.resolve()
    shutil.copytree(folder, client.repo / "x")
    (client.repo / "refs/main").write_text("../x")
    assert "not in the cache" in client.error(HF_HUB_OFFLINE="1")
    assert client.resolve() == folder


def test_unwritable_cache(client):
    client.home.write_text("a file where the folder should be")
    assert f"cannot write {client.cache}" in client.error()


def test_failed_write_can_be_resumed(hub, client):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, MIB))

    # The child inherits Python's ignoring of SIGXFSZ, so its write fails as on a full disk.
    error = client.error(popen={"preexec_fn": limit, "restore_signals": False})
    assert f"cannot write {client.partial}" in error
    assert contents(client.resolve()) == NEEDED and ranges(hub) == [f"bytes={MIB}-"]


@pytest.mark.parametrize("halfway", [False, True])
def test_full_disk_says_what_to_do_and_spoils_nothing(hub, client, small_disk, tmp_path, halfway):
    client.move_to(small_disk / "home")
    process = start_and_stall(client) if halfway else None
    ballast = fill(small_disk)
    hub.release.set()
    client.finish(process or client.start(), code=1)
    assert ("No space left on device" if halfway else "the disk is full") in client.log
    assert "free some space, or set HF_HUB_CACHE" in client.log
    assert "not in the cache" in client.error(HF_HUB_OFFLINE="1")
    assert_python_can_finish(client, tmp_path / "copy")
    ballast.unlink()
    assert contents(client.resolve()) == NEEDED
    assert ranges(hub) == [f"bytes={MIB}-" if halfway else None]


def test_disk_that_fills_before_the_ref_is_written(hub, client, small_disk):
    client.move_to(small_disk / "home")
    folder = client.resolve()
    (client.repo / "refs/main").unlink()
    ballast = fill(small_disk)
    assert "refs/main: No space left on device; free some space" in client.error()
    assert contents(client.repo / "refs") == {}, "an empty ref would mislead huggingface_hub"
    ballast.unlink()
    assert client.resolve() == folder and ranges(hub) == []
