"""Agent frameworks, pointed at the server by their base URL alone."""

import asyncio
import os

import agents
import pydantic
import pydantic_ai
import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

import scripted_agent
from dialect_calls import QUESTION
from outside import blocks
from scripted_agent import ANSWER
from server import Server


class Tide(pydantic.BaseModel):
    port: str
    hour: int


TYPED = Tide.model_validate_json(ANSWER)


@pytest.fixture(scope="module", autouse=True)
def server(tmp_path_factory):
    folder = scripted_agent.save_agent(tmp_path_factory.mktemp("agent"))
    with Server(f"agent={folder}") as server, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("OPENAI_", "ANTHROPIC_"))]:
            patch.delenv(name)
        patch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        patch.setenv("OPENAI_API_KEY", "unused")
        patch.setenv("ANTHROPIC_BASE_URL", server.url)
        patch.setenv("ANTHROPIC_API_KEY", "unused")
        patch.setenv("no_proxy", "127.0.0.1")
        agents.set_tracing_disabled(True)  # It would upload each run.
        yield server


@pytest.fixture(scope="module")
def loop():
    """One for all, since a framework may keep its connections."""
    with asyncio.Runner() as runner:
        yield runner


@pytest.fixture
def ports():
    return []


@pytest.fixture
def tide(ports):
    def tide(port: str) -> str:
        """Gives the time of high water."""
        ports.append(port)
        return "At six."

    return tide


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(("output", "want"), [(str, ANSWER), (Tide, TYPED)], ids=["text", "typed"])
def test_openai_agents(loop, tide, ports, stream, stored, output, want):
    tools = [agents.function_tool(tide)]
    agent = agents.Agent(
        "Pilot", instructions="Be brief.", model="agent", tools=tools, output_type=output
    )

    async def run():
        if not stream:
            return await agents.Runner.run(agent, QUESTION, auto_previous_response_id=stored)
        result = agents.Runner.run_streamed(agent, QUESTION, auto_previous_response_id=stored)
        seen = {event.name async for event in result.stream_events() if hasattr(event, "item")}
        assert {"reasoning_item_created", "tool_called", "tool_output"} <= seen
        return result

    assert (loop.run(run()).final_output, ports) == (want, ["Oban"])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("provider", ["openai", "openai-chat", "anthropic"])
@pytest.mark.parametrize(("output", "want"), [(str, ANSWER), (Tide, TYPED)], ids=["text", "typed"])
def test_pydantic_ai(loop, tide, ports, stream, provider, output, want):
    agent = pydantic_ai.Agent(
        f"{provider}:agent", instructions="Be brief.", tools=[tide], output_type=output
    )

    async def run():
        if not stream:
            return (await agent.run(QUESTION)).output
        async with agent.run_stream(QUESTION) as result:
            return await result.get_output()

    assert (loop.run(run()), ports) == (want, ["Oban"])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("stored", [False, True])
def test_langchain_over_responses(tide, ports, stream, stored):
    model = ChatOpenAI(
        model="agent", use_responses_api=True, use_previous_response_id=stored, streaming=stream
    )
    model = model.bind_tools([tool(tide)])
    messages = [HumanMessage(QUESTION)]
    messages.append(model.invoke(messages))
    messages += [tool(tide).invoke(call) for call in messages[-1].tool_calls]
    assert (model.invoke(messages).text, ports) == (ANSWER, ["Oban"])


def test_the_manuals_examples_run(smollm, capsys):
    examples = blocks("agents.md", "python")
    assert len(examples) == 2
    with Server(f"HuggingFaceTB/SmolLM2-135M-Instruct={smollm}") as server:
        for code in examples:
            exec(code.replace("http://127.0.0.1:8000", server.url), {})
            assert "Paris" in capsys.readouterr().out
