"""The description at /openapi.json is valid, and it and the server agree."""

import http.client
import json
import re

import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import OpenAPIV31SpecValidator

import checkpoints
import scripted_agent
from adapters import random_adapter
from admin_calls import ADMIN_KEY, AdminServer
from http_calls import ok
from paths import ROOT
from server import PATIENCE, run

SOURCES = "".join(path.read_text() for path in (ROOT / "server/api").rglob("*.[ch]*"))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("described")
    scripted_agent.save_random(folder / "generator")
    checkpoints.save_encoder(checkpoints.random_reranker(), folder / "classifier")
    random_adapter(checkpoints.load_reference(folder / "generator"), folder / "adapter")
    # The examples' paths are relative.
    with AdminServer(folder, "generator", "classifier", prefix=["env", "-C", folder]) as server:
        yield server


@pytest.fixture(scope="module")
def description(server):
    return ok(server, "/openapi.json")


def operations(description):
    return [(path, *entry) for path, item in description["paths"].items() for entry in item.items()]


def resolved(description, node):
    while "$ref" in node:
        _, _, kind, name = node["$ref"].split("/")
        node = description["components"][kind][name]
    return node


def check(description, schema, value):
    Draft202012Validator(schema | {"components": description["components"]}).validate(value)


def fields_of(description, schema):
    schema = resolved(description, schema)
    parts = [fields_of(description, part) for part in schema.get("allOf", [])]
    return {
        name: field
        for part in [*parts, schema.get("properties", {})]
        for name, field in part.items()
    }


def bodies(description):
    for path, _, operation in operations(description):
        if "requestBody" in operation:
            yield path, operation["requestBody"]["content"]["application/json"]


def test_it_is_valid_and_has_the_servers_version(server, description, no_model):
    OpenAPIV31SpecValidator(description).validate()
    version = run("--version").stdout.split()[-1]
    assert ok(server, "/version") == ok(no_model, "/version") == {"version": version}
    assert description["info"]["version"] == version


def test_it_has_every_route(description):
    routes = set(re.findall(r'(?:\{|\.path = |string_view k\w+ = |Cat\()"(/[\w./]*)"', SOURCES))
    assert {path.replace("{id}", "") for path in description["paths"]} == routes | {"/"}


def test_each_operation_answers_and_refuses_as_described(server, description):
    def send(method, path, body):
        connection = http.client.HTTPConnection("127.0.0.1", server.http_port, timeout=PATIENCE)
        connection.request(
            method.upper(), path, body and json.dumps(body), {"x-api-key": ADMIN_KEY}
        )
        with connection.getresponse() as reply:
            kind, text = reply.headers.get_content_type(), reply.read().decode()
        connection.close()
        return reply, kind, json.loads(text) if kind == "application/json" else text

    ids = {
        "/v1/responses/{id}": server.post("/v1/responses", input="a", max_output_tokens=4)["id"],
        "/v1/models/{id}": "generator",
        "/page/{id}": next((ROOT / "server/api/page/files").glob("*.css")).name,
    }
    examples = dict(bodies(description))
    for path, method, operation in operations(description):
        target, body = path.format(id=ids.get(path)), examples.get(path, {}).get("example")
        if body:
            check(description, examples[path]["schema"], body)
        reply, kind, value = send(method, target, body)
        answers = operation["responses"]
        assert reply.status == (200 if "200" in answers else 400), (path, value)
        bad = resolved(description, answers["default"])
        good = resolved(description, answers.get("200", bad))
        check(description, (good["content"].get(kind) or good["content"]["*/*"])["schema"], value)
        assert all(reply.headers[name] for name in good.get("headers", []))

        reply, kind, value = send("put", target, None)
        check(description, bad["content"][kind]["schema"], value)
        assert set(reply.headers["Allow"].lower().split(", ")) - {"head"} == set(
            description["paths"][path]
        )


def test_each_route_takes_the_fields_that_it_lists_and_no_other(server, description):
    """Every word that the translators spell is tried as a field, with a senseless value."""
    words = set(re.findall(r'"([a-z][a-z_0-9]+)"', SOURCES))
    assert len(words) > 200
    for path, body in bodies(description):
        listed = fields_of(description, body["schema"])
        taken = set()
        for word in words | listed.keys():
            reply = server.send(path, body["example"] | {word: [[[[0.5]]]]})[1]
            if f'"{word} is not supported"' not in json.dumps(reply):
                taken.add(word)
        assert taken == listed.keys(), path
        constants = {name: field["const"] for name, field in listed.items() if "const" in field}
        if path == "/v1/unload_lora_adapter":
            server.load_adapter("policy", "adapter")
        server.post(path, **body["example"] | constants)
