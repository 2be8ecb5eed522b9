"""OpenAI's client and LangChain, unchanged, and the example, against one process."""

import json
import re
import subprocess
import sys
from typing import Literal

import openai
import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from pydantic import BaseModel, Field

from paths import ROOT
from server import PATIENCE, Server, environment

QUESTION = "Describe the port of Vigo, in Spain."
MESSAGES = [{"role": "user", "content": QUESTION}]
GREEDY = {"model": "chat", "temperature": 0}


class Quay(BaseModel):
    metres: int = Field(ge=10, le=900)
    use: Literal["fish", "cargo"] | None


class Port(BaseModel):
    """A port."""

    name: str = Field(max_length=20)
    quays: list[Quay] = Field(min_length=1, max_length=2)


@pytest.fixture(scope="module")
def server(smollm, tmp_path_factory):
    """As the example asks, but with the smaller model."""
    text = (ROOT / "configs/application.json").read_text()
    config = tmp_path_factory.mktemp("application") / "config.json"
    config.write_text(text.replace("HuggingFaceTB/SmolLM2-360M-Instruct", smollm))
    with Server("--config", config) as server:
        yield server


@pytest.fixture
def connection(server, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return {"base_url": f"{server.url}/v1", "api_key": "-", "max_retries": 0, "timeout": PATIENCE}


@pytest.fixture
def completions(connection):
    with openai.OpenAI(**connection) as client:
        yield client.chat.completions


def test_parse_gives_the_type_streamed_or_not(completions):
    asked = GREEDY | {"messages": MESSAGES, "response_format": Port}
    message = completions.parse(**asked).choices[0].message
    assert isinstance(message.parsed, Port)
    with completions.stream(**asked) as events:
        assert events.get_final_completion().choices[0].message.parsed == message.parsed
    completions.create(**GREEDY, messages=[*MESSAGES, message, *MESSAGES], max_tokens=1)


def test_the_tool_loop_takes_its_own_replies_back(completions):
    asked = GREEDY | {"tools": [openai.pydantic_function_tool(Port)], "max_tokens": 200}
    first = asked | {"messages": MESSAGES, "tool_choice": "required"}
    plain = completions.create(**first).choices[0].message
    with completions.stream(**first) as events:
        streamed = events.get_final_completion().choices[0].message
    assert plain.content is streamed.content is None
    (call,) = streamed.tool_calls
    assert call.function.parsed_arguments == Port.model_validate_json(
        plain.tool_calls[0].function.arguments
    )
    result = {"role": "tool", "tool_call_id": call.id, "content": "It was saved."}
    answers = [
        completions.create(**asked | {"max_tokens": 8}, messages=[*MESSAGES, message, result])
        for message in (plain, streamed, streamed.model_dump())
    ]
    assert len({(a.usage.prompt_tokens, a.choices[0].message.content) for a in answers}) == 1


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_langchain_gets_structured_output(connection, method):
    model = ChatOpenAI(**GREEDY, **connection).with_structured_output(Port, method=method)
    port = model.invoke(QUESTION)
    assert isinstance(port, Port)
    assert list(model.stream(QUESTION))[-1] == port


def test_langchain_gets_an_object_in_json_mode(connection):
    model = ChatOpenAI(**GREEDY, **connection).with_structured_output(None, method="json_mode")
    assert isinstance(model.invoke('Reply with this JSON: {"port": "Vigo"}'), dict)


def test_langchain_binds_tools(connection):
    @tool
    def high_water(port: Literal["Vigo", "Brest"]) -> str:
        """Gives the time of high water."""
        return f"High water at {port} is at noon."

    model = ChatOpenAI(**GREEDY, **connection, max_tokens=60)
    forced = model.bind_tools([high_water], tool_choice="any")
    messages = [HumanMessage("When is high water at Vigo?")]
    asking = forced.invoke(messages)
    first, *rest = forced.stream(messages)
    (call,), (streamed,) = asking.tool_calls, sum(rest, first).tool_calls
    assert (call["name"], call["args"]) == (streamed["name"], streamed["args"])
    answer = model.bind_tools([high_water]).invoke([*messages, asking, high_water.invoke(call)])
    assert answer.usage_metadata["input_tokens"] > asking.usage_metadata["input_tokens"]
    assert answer.content or answer.tool_calls


def test_langchain_embeds_with_the_setting_that_the_manual_names(connection):
    model = OpenAIEmbeddings(model="embed", check_embedding_ctx_length=False, **connection)
    assert len(model.embed_query("sardines")) == 384


def test_the_example_runs(server):
    command = [
        sys.executable,
        ROOT / "examples/harbour_guide.py",
        "When can I land fish at Peniche?",
    ]
    variables = environment(OPENAI_BASE_URL=f"{server.url}/v1", no_proxy="127.0.0.1")
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    assert "north quay" in done.stderr
    assert json.loads(done.stdout) == {"port": "Peniche", "time": "06:40"}


def test_the_examples_of_the_manual_run(server, connection, capsys):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/applications.md").read_text(), re.S)
    exec("".join(blocks).replace("http://127.0.0.1:8000", server.url), {})
    assert len(capsys.readouterr().out.splitlines()) == len(blocks) > 1
