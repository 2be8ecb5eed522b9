"""Retrieves, reranks, calls a tool and returns typed JSON, all from one server.

sardine serve --config configs/application.json
python examples/harbour_guide.py "When can I land fish at Peniche?"
"""

import os
import sys
from typing import Any, Literal

import openai
from pydantic import BaseModel, Field

NOTES = [
    "Fish is landed at Peniche on the north quay, which boats can reach only at high water.",
    "Visitors to Vigo moor at the yacht club, and pay the harbour master by noon.",
    "The fuel berth at Brest dries out, so come in at high water.",
    "Sardines feed on plankton, and rise to the surface at night.",
]
HIGH_WATER = {"Peniche": "06:40", "Vigo": "07:05", "Brest": "08:15"}


class HighWater(BaseModel):
    """Gives the time of high water at a port."""

    port: Literal["Peniche", "Vigo", "Brest"]


class Advice(BaseModel):
    port: Literal["Peniche", "Vigo", "Brest"]
    time: str = Field(pattern=r"^\d\d:\d\d$")


def best_note(client: openai.OpenAI, question: str) -> str:
    embedded = client.embeddings.create(model="embed", input=[question, *NOTES])
    asked, *vectors = (entry.embedding for entry in embedded.data)
    nearness = [sum(a * b for a, b in zip(asked, vector, strict=True)) for vector in vectors]
    near = [note for _, note in sorted(zip(nearness, NOTES, strict=True))[-3:]]
    body = {"model": "rerank", "query": question, "documents": near, "top_n": 1}
    ranked: Any = client.post("/rerank", body=body, cast_to=object)
    return near[int(ranked["results"][0]["index"])]


def advise(client: openai.OpenAI, question: str) -> Advice | None:
    note = best_note(client, question)
    print(f"note: {note}", file=sys.stderr)
    messages: list[Any] = [{"role": "user", "content": f"{note}\n\n{question}"}]
    asking = client.chat.completions.parse(
        model="chat",
        messages=messages,
        tools=[openai.pydantic_function_tool(HighWater)],
        tool_choice={"type": "function", "function": {"name": "HighWater"}},
        temperature=0,
    ).choices[0]
    messages.append(asking.message)
    for call in asking.message.tool_calls or []:
        port = HighWater.model_validate_json(call.function.arguments).port
        result = f"High water at {port} is at {HIGH_WATER[port]}."
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    answer = client.chat.completions.parse(
        model="chat", messages=messages, response_format=Advice, temperature=0
    )
    return answer.choices[0].message.parsed


if __name__ == "__main__":
    url = os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1")
    with openai.OpenAI(base_url=url, api_key=os.environ.get("OPENAI_API_KEY", "unused")) as server:
        advice = advise(server, sys.argv[1])
    print(advice.model_dump_json() if advice else "null")
