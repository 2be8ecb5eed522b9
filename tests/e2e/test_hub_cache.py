"""The hub client's cache, which it shares with huggingface_hub."""

import shutil

import huggingface_hub
import pytest

from hub_client import BESIDE, EMBEDDER, MODULES, NEEDED, REPO, SMALL, WEIGHTS, contents
from hub_client import client as client
from hub_client import dead_url as dead_url
from hub_client import hub as hub
from mock_hub import Fault


def test_complete_cache_needs_no_request_and_no_write(hub, client):
    folder = client.resolve()
    shutil.rmtree(client.cache / ".locks")
    before = {path: path.lstat().st_ctime_ns for path in client.home.rglob("*")}
    assert client.resolve() == folder
    assert hub.requests == [] and client.log == ""
    assert {path: path.lstat().st_ctime_ns for path in client.home.rglob("*")} == before


def test_cache_can_be_moved(client, tmp_path):
    client.resolve()
    moved = client.cache.rename(tmp_path / "moved")
    assert contents(client.resolve(HF_HUB_CACHE=str(moved), HF_HUB_OFFLINE="1")) == NEEDED


def test_lost_blob_is_fetched_again(client):
    client.resolve()
    client.blob.unlink()
    assert contents(client.resolve()) == NEEDED


def test_python_uses_our_download(client):
    folder = client.resolve()
    assert client.python_download(local_files_only=True) == folder
    for name in NEEDED:
        assert client.python_download(name, local_files_only=True) == folder / name
    absent = huggingface_hub.try_to_load_from_cache(REPO, "chat_template.jinja", client.cache)
    assert absent is huggingface_hub._CACHED_NO_EXIST
    scan = huggingface_hub.scan_cache_dir(client.cache)
    assert scan.warnings == [] and scan.size_on_disk == sum(map(len, NEEDED.values()))


def test_we_use_pythons_snapshot(hub, client):
    folder = client.python_download()
    assert client.resolve() == folder
    assert hub.requests == [] and client.log == ""


def test_we_use_pythons_single_files_and_markers(hub, client):
    for name in NEEDED:
        client.python_download(name)
    in_modules = [name for name in EMBEDDER if name.partition("/")[0] in MODULES]
    families = ["roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet"]
    older = [*(f"sentence_{family}_config.json" for family in families), *BESIDE]
    for name in {"tokenizer_config.json", "chat_template.jinja", *EMBEDDER, *older} - {*in_modules}:
        with pytest.raises(huggingface_hub.errors.EntryNotFoundError):
            client.python_download(name)
    assert contents(client.resolve()) == NEEDED
    assert hub.requests == [] and client.log == ""


@pytest.mark.parametrize("as_snapshot", [False, True])
def test_partial_snapshot_is_completed_at_its_own_commit(hub, client, dead_url, as_snapshot):
    names = ["config.json", "tokenizer.json", WEIGHTS]
    if as_snapshot:
        client.python_download(allow_patterns=names)
    for name in names:
        folder = client.python_download(name).parent
    hub.publish(REPO, SMALL | {WEIGHTS: b"newer"})

    hub.faults.append(Fault("/revision/", times=1, status=503))
    for env in [{"HF_HUB_OFFLINE": "1"}, {"HF_ENDPOINT": dead_url}, {}]:
        hub.requests.clear()
        if as_snapshot:
            assert "the model has generation_config.json, but" in client.error(**env)
        else:
            assert client.resolve(**env) == folder
            [notice] = client.log.splitlines()
            assert "using the cached files without" in notice and "generation_config.json" in notice
        assert len(hub.requests) == (0 if env else 1)

    hub.faults.append(Fault("generation_config", times=4, status=503))
    assert "generation_config.json: HTTP 503" in client.error(), "now known to exist"
    assert client.resolve() == folder and contents(folder) == NEEDED
    assert client.resolve() == folder and hub.requests == []
