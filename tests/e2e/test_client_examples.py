"""The examples of docs/clients.md, away from the checkout, on a real model."""

import json
import os
import re
import shlex
import sys

import pytest

import certificates
from outside import blocks, build_and_run, pip, repository, require, succeed
from paths import BUILD
from server import Server, pb

ADDRESS = "127.0.0.1:50051"
INSTALL, LIST, GENERATE, SECURE = blocks("clients.md", "sh")
MISTAKES = """\
from sardine_client import Client

Client().generate("a", max_token=1)
Client().generate("a", seed="1")
Client().embed(["a"]).vectors.upper()
"""


@pytest.fixture(scope="module")
def server(smollm):
    with Server(smollm) as server:
        yield server


@pytest.fixture(scope="module")
def continuation(server):
    return server.generate("The capital of France is", 8).choices[0].text


@pytest.fixture(scope="module")
def with_client(tmp_path_factory):
    """The environment of a Python that has the client, installed from a git URL."""
    folder = tmp_path_factory.mktemp("client")
    requirement = shlex.split(INSTALL)[-1].replace("URL", repository(folder / "repository"))
    pip("install", "--target", folder / "site", requirement)
    return os.environ | {"PYTHONPATH": str(folder / "site")}


def test_python(server, continuation, with_client, tmp_path):
    def output(code):
        code = code.replace(ADDRESS, server.address)
        return succeed(sys.executable, "-Werror", "-c", code, env=with_client, cwd=tmp_path)

    request = pb.GenerateRequest(
        chat={"messages": [{"role": "user", "content": "Name three rivers."}]},
        sampling={"temperature": 0},
        stopping={"max_tokens": 24},
    )
    answer = server.stub.Generate(request).choices[0].text
    blocking, awaiting, tools, attention = map(output, blocks("clients.md", "python"))
    assert (blocking, awaiting) == (f"{continuation}\n{answer}", continuation)
    call = re.fullmatch(r"tide (.+)\nAt \d\d:\d\d\n", tools, re.DOTALL)
    assert call and json.loads(call[1])["port"] in ("Faro", "Porto"), tools
    assert attention == "[1.0, 1.5, 3.0, 3.5, 4.5]\n"


def test_mypy_passes_the_python_examples_and_finds_mistakes(with_client, tmp_path):
    for i, code in enumerate(blocks("clients.md", "python")):
        (tmp_path / f"example{i}.py").write_text(code)
    (tmp_path / "mistakes.py").write_text(MISTAKES)
    check = ["sh", "-c", '"$0" -m mypy --strict . || true', sys.executable]
    report = succeed(*check, env=with_client, cwd=tmp_path)
    assert re.findall(r"(\S+): error", report) == [f"mistakes.py:{n}" for n in (3, 4, 5)], report


def test_grpcurl(server, continuation):
    require("grpcurl")
    listed, stream = (
        succeed("sh", "-c", code.replace(ADDRESS, server.address)) for code in (LIST, GENERATE)
    )
    assert {"sardine.v1.Attention", "sardine.v1.Inference"} <= set(listed.split())
    deltas = json.loads("[" + stream.replace("\n}\n{", "},{") + "]")
    texts = [choice.get("text", "") for delta in deltas for choice in delta.get("choices", [])]
    assert "".join(texts) == continuation


def test_grpcurl_with_tls_and_a_key(tiny_model, tmp_path):
    require("grpcurl")
    identity = certificates.make(tmp_path, "server", certificates.make(tmp_path, "ca"))
    key = {"SARDINE_API_KEY": "secret"}
    with Server(tiny_model, *identity.flags(), env=key) as server:
        code = SECURE.replace(ADDRESS, server.address)
        info = succeed("sh", "-c", code, env=os.environ | key, cwd=tmp_path)
    assert json.loads(info)["model_type"] == "llama"


def test_cpp(server, continuation, tmp_path):
    succeed("cmake", "--install", BUILD, "--component", "server", "--prefix", tmp_path / "prefix")
    (tmp_path / "CMakeLists.txt").write_text(blocks("clients.md", "cmake")[0])
    (tmp_path / "main.cc").write_text(blocks("clients.md", "cpp")[0])
    options = [f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}"]
    assert build_and_run(tmp_path, tmp_path / "build", options, server.address) == continuation
