import os
import shutil

import pytest
from filelock import FileLock
from huggingface_hub import snapshot_download

import checkpoints
import gguf_models
from server import Server


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI, only missing hardware is a reason to skip a test."""
    report = yield
    if report.skipped and "CI" in os.environ and "no hardware:" not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"this may not be skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A random Llama whose context is long enough to keep a request busy for minutes."""
    model = checkpoints.random_model(max_position_embeddings=200_000)
    return checkpoints.save(model, tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def model_copy(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "model")


@pytest.fixture(scope="module")
def tiny(tiny_model):
    with Server(tiny_model) as server:
        yield server


@pytest.fixture(scope="session")
def smollm():
    patterns = ["*config.json", "tokenizer.json", "special_tokens_map.json", "model.safetensors"]
    return snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=patterns)


@pytest.fixture(scope="session")
def converted(tmp_path_factory):
    """A folder with NAME/ and NAME.gguf for each model in gguf_models, shared by the workers."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "converted"
    with FileLock(f"{folder}.lock"):
        if not (folder / "whole").exists():
            gguf_models.make_all(folder)
            (folder / "whole").touch()
    return folder


@pytest.fixture(scope="session")
def no_model():
    with Server("--no-model") as server:
        yield server
