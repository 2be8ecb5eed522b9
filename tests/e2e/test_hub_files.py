"""Which files of a model the hub client fetches."""

from pathlib import Path

import huggingface_hub
import pytest

from hub_client import (
    BESIDE,
    COPIES,
    DENSE,
    EMBEDDER,
    MIB,
    NEEDED,
    REPO,
    SMALL,
    UNNEEDED,
    VOCABULARIES,
    WEIGHTS,
    contents,
    index_of,
    ranges,
)
from hub_client import client as client
from hub_client import hub as hub
from mock_hub import Fault

ADAPTER = {"adapter_config.json": b"{}", "adapter_model.safetensors": b"1"}
SEEING = NEEDED | {"config.json": b'{"vision_config": {}}'}
PROCESSOR = {"preprocessor_config.json": b'{"size": 8}', "processor_config.json": b"{}"}


@pytest.mark.parametrize("redirects", [True, False])
def test_fetches_only_what_serving_needs(hub, client, redirects):
    hub.redirects = redirects
    assert contents(client.resolve()) == NEEDED
    progress = [line for line in client.log.splitlines() if WEIGHTS in line]
    assert progress[0] == f"progress: {WEIGHTS} 0 {6 * MIB}"
    assert progress[-1] == f"progress: {WEIGHTS} {6 * MIB} {6 * MIB}"


def test_shards_come_from_the_index(hub, client):
    shards = {"a.safetensors": b"1", "sub/b #?%é.safetensors": b"2", "twin.safetensors": b"1"}
    files = SMALL | index_of(*shards, "a.safetensors") | shards
    hub.publish(REPO, files | UNNEEDED)
    folder = client.resolve()
    assert contents(folder) == files
    assert client.resolve() == folder and hub.requests == []
    (folder / "twin.safetensors").unlink()
    assert "twin.safetensors is not in the cache" in client.error(HF_HUB_OFFLINE="1")


def test_modules_come_from_their_list(hub, client):
    hub.publish(REPO, NEEDED | EMBEDDER | DENSE | COPIES)
    refused = Path(client.error(REPO, "--refuse").partition("refused ")[2])
    assert contents(refused) == SMALL | EMBEDDER
    folder = client.resolve()
    assert contents(folder) == NEEDED | EMBEDDER | DENSE
    assert client.resolve() == folder and hub.requests == []


@pytest.mark.parametrize("name", EMBEDDER | DENSE)
def test_missing_file_of_an_embedder_is_not_passed_over(hub, client, name):
    files = SMALL | {WEIGHTS: b"1"} | EMBEDDER | DENSE
    hub.publish(REPO, files)
    (client.resolve() / name).unlink()
    client.resolve(HF_HUB_OFFLINE="1")
    assert f"using the cached files without {name}," in client.log
    client.python_download(allow_patterns=["config.json"])  # It leaves a list of the files.
    assert f"the model has {name}, but it is not in the cache" in client.error(HF_HUB_OFFLINE="1")
    assert contents(client.resolve()) == files


def test_every_file_that_changes_an_answer_is_fetched(hub, client):
    hub.publish(REPO, NEEDED | BESIDE | VOCABULARIES[0] | VOCABULARIES[1])
    assert contents(client.resolve()) == NEEDED | BESIDE


@pytest.mark.parametrize("vocabulary", VOCABULARIES)
def test_a_vocabulary_stands_in_for_tokenizer_json(hub, client, vocabulary):
    files = {"config.json": b"{}", WEIGHTS: b"1"} | vocabulary
    hub.publish(REPO, files | UNNEEDED)
    folder = client.resolve()
    assert contents(folder) == files
    assert client.resolve() == folder and hub.requests == [] and client.log == ""


def test_a_cached_vocabulary_does_not_hide_tokenizer_json(hub, client):
    hub.publish(REPO, NEEDED | VOCABULARIES[0])
    for name in ["config.json", "vocab.txt", WEIGHTS]:
        client.python_download(name)
    assert contents(client.resolve()) == NEEDED | VOCABULARIES[0]


@pytest.mark.parametrize("text", [{}, {"tokenizer.json": b"{}", "chat_template.jinja": b"x"}])
def test_an_adapter_is_fetched_with_no_check_of_a_model(hub, client, text):
    hub.publish(REPO, ADAPTER | text | UNNEEDED)
    folder = client.resolve(REPO, "--refuse")
    assert contents(folder) == ADAPTER | text
    assert client.resolve() == folder and hub.requests == [] and client.log == ""
    (folder / "adapter_model.safetensors").unlink()
    assert "adapter_model.safetensors is not in the cache" in client.error(HF_HUB_OFFLINE="1")
    assert contents(client.resolve()) == ADAPTER | text


def test_an_adapter_that_peft_fetched(hub, client):
    hub.publish(REPO, ADAPTER | {"chat_template.jinja": b"x"})
    for name in ADAPTER:
        client.python_download(name)
    assert contents(client.resolve(HF_HUB_OFFLINE="1")) == ADAPTER
    assert contents(client.resolve()) == ADAPTER | {"chat_template.jinja": b"x"}


def test_a_cached_adapter_does_not_hide_the_model_beside_it(hub, client):
    hub.publish(REPO, NEEDED | ADAPTER)
    for name in ADAPTER:
        client.python_download(name)
    assert contents(client.resolve()) == NEEDED | ADAPTER


def test_a_pickled_adapter_is_refused(hub, client):
    hub.publish(REPO, {"adapter_config.json": b"{}", "adapter_model.bin": b"1"})
    assert "the adapter has no safetensors weights" in client.error()


def test_a_processor_comes_only_with_a_model_that_sees_pictures(hub, client):
    hub.publish(REPO, NEEDED | PROCESSOR, "text")
    assert contents(client.resolve(f"{REPO}@text")) == NEEDED
    hub.publish(REPO, SEEING | PROCESSOR)
    assert contents(client.resolve()) == SEEING | PROCESSOR
    assert client.resolve() and hub.requests == []


def test_a_model_that_was_cached_without_its_processor_starts_anyway(hub, client):
    hub.publish(REPO, SEEING | PROCESSOR)
    client.python_download(allow_patterns=list(SEEING))  # It leaves a list of the files.
    doubt = "without preprocessor_config.json, processor_config.json, which"
    assert contents(client.resolve(HF_HUB_OFFLINE="1")) == SEEING and doubt in client.log
    hub.faults.append(Fault("processor_config", status=403))
    assert contents(client.resolve()) == SEEING and doubt in client.log
    hub.faults.clear()
    assert contents(client.resolve()) == SEEING | PROCESSOR


def test_an_id_with_no_organisation(hub, client):
    hub.publish("gpt2", NEEDED)
    folder = client.resolve("gpt2")
    assert contents(folder) == NEEDED
    assert client.resolve("gpt2@main", HF_HUB_OFFLINE="1") == folder
    theirs = huggingface_hub.snapshot_download(
        "gpt2", cache_dir=client.cache, local_files_only=True
    )
    assert Path(theirs) == folder


def test_single_file_beats_the_index(hub, client):
    hub.publish(REPO, NEEDED | index_of("extra.safetensors") | UNNEEDED)
    assert contents(client.resolve()) == NEEDED


@pytest.mark.parametrize("revision", ["v1.0", "refs/pr/7", None])
def test_revisions(hub, client, revision):
    files = NEEDED | {"config.json": b"{}"}
    commit = hub.publish(REPO, files, revision or "unnamed")
    folder = client.resolve(f"{REPO}@{revision or commit}")
    assert folder == client.repo / "snapshots" / commit and contents(folder) == files
    assert contents(client.repo / "refs") == ({revision: commit.encode()} if revision else {})
    assert all(commit in request.path for request in hub.requests[1:])
    assert contents(client.resolve()) == NEEDED
    assert ranges(hub) == [], "commits share a blob"


def test_refusal_comes_before_the_weights(hub, client):
    folder = Path(client.error(REPO, "--refuse").partition("refused ")[2])
    assert contents(folder) == SMALL
    assert not any(WEIGHTS in request.path for request in hub.requests)
