"""The soak's requests: every RPC and route, good and bad, and the ways to leave one."""

import http.client
import json
import random
import socket
import struct
import time
from dataclasses import dataclass

import grpc
import torch

import random_schemas
from attention_calls import CAUSAL, attend_request
from http_calls import connect, events, response, wire
from server import PATIENCE, attention_pb, attention_services, pb, request, services

WAYS = ["stay"] * 6 + ["cancel", "deadline", "drop"]
LEFT = {grpc.StatusCode.CANCELLED, grpc.StatusCode.DEADLINE_EXCEEDED}
# An ending that is no answer: the client left, or the queue was full.
GONE, BUSY = "gone", "busy"


def joined_choices(deltas):
    choices = {}
    for delta in deltas:
        for piece in delta.choices:
            text, ids, ended = choices.get(piece.index, ("", [], 0))
            assert not ended, "a choice went on after its end"
            choices[piece.index] = (text + piece.text, [*ids, *piece.logprobs], piece.finish_reason)
    assert all(ended for _, _, ended in choices.values())
    assert [delta.HasField("usage") for delta in deltas] == [False] * (len(deltas) - 1) + [True]
    return choices


@dataclass
class Rpc:
    method: str
    message: object

    def lasting(self, reply):
        """What must be the same every time."""
        if self.method in ("Generate", "GenerateStream"):
            return joined_choices(list(reply) if self.method == "GenerateStream" else [reply])
        if self.method == "Score":
            return list(reply.scores)
        if self.method == "Explain":
            return reply.kernel
        return None if self.method == "GetLoad" else reply

    def send(self, server, request_id, way, pause):
        channel = server.connect() if way == "drop" else server.channel
        attention = self.method in ("Attend", "Explain")
        stub = (attention_services.AttentionStub if attention else services.InferenceStub)(channel)
        method = getattr(stub, self.method)
        streams = self.method == "GenerateStream"
        call = (method if streams else method.future)(
            self.message,
            timeout=pause if way == "deadline" else PATIENCE,
            metadata=[("x-request-id", request_id)],
        )
        if way in ("cancel", "drop"):
            time.sleep(pause)
            channel.close() if way == "drop" else call.cancel()
            return GONE
        try:
            return self.lasting(call if streams else call.result())
        except grpc.RpcError as error:
            if way == "deadline" and error.code() in LEFT:
                return GONE
            return BUSY if "try again later" in error.details() else ("error", error.details())


@dataclass
class Post:
    path: str
    body: object

    def send(self, server, request_id, way, pause):
        data = wire(self.path, self.body, f"X-Request-Id: {request_id}")
        with connect(server) as connection:
            if way != "stay":
                if way == "drop":  # With a reset, in the middle of the request or after it.
                    connection.setsockopt(
                        socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                    )
                connection.sendall(data[:-5] if way == "deadline" else data)
                time.sleep(pause)
                return GONE
            connection.sendall(data)
            with response(connection) as reply:
                return self.lasting(reply, reply.read())

    def lasting(self, reply, body):
        if reply.status == http.client.TOO_MANY_REQUESTS:
            return BUSY
        if reply.headers.get_content_type() == "text/event-stream":
            *chunks, last = events(body)
            assert last == "[DONE]" and "[DONE]" not in chunks
            return [chunk["choices"] for chunk in chunks]
        whole = json.loads(body)
        if "error" in whole:
            return "error", whole["error"]
        return whole.get("choices") or whole.get("data") or whole["results"]


def cases_of(seed):
    rng = random.Random(seed)
    text = rng.choice(["", "a start that many share, " * 3]) + "ab " * rng.randrange(30) + str(seed)
    texts = [text[: rng.randint(1, len(text))] for _ in range(rng.randint(1, 12))]
    inputs, tokens = [{"text": each} for each in texts], rng.randint(1, 80)
    drawn = {"sampling": {"seed": seed}, "logprobs": 1, "n": rng.randint(1, 3)}
    schema = {"json_schema": json.dumps(random_schemas.schema(seed))}
    shaped = drawn | {"constraint": schema, "stopping": {"ignore_eos": False}}
    settings = {"seed": seed, "max_tokens": tokens}
    chat = settings | {"messages": [{"role": "user", "content": text}]}
    tools = {"tools": [{"function": {"name": "tide"}}], "tool_choice": "required"}
    q = torch.randn(1, 2, rng.randint(1, 70), 16, generator=torch.Generator().manual_seed(seed))
    attend = attend_request(q, q, q, mask=CAUSAL)
    return [
        Rpc("Generate", request(text, tokens, **drawn)),
        Rpc("Generate", request(text, tokens, priority=rng.randint(-2, 2), cache_salt="apart")),
        Rpc("GenerateStream", request(text, tokens, **drawn)),
        Rpc("GenerateStream", request(text, tokens, **shaped)),
        Rpc("Score", pb.ScoreRequest(context={"text": text}, inputs=inputs)),
        Rpc("Embed", pb.EmbedRequest(inputs=inputs)),
        Rpc("Rerank", pb.RerankRequest(query="fish", documents=texts)),
        Rpc("Tokenize", pb.TokenizeRequest(text=text)),
        Rpc("Detokenize", pb.DetokenizeRequest(token_ids=range(seed, seed + 30))),
        Rpc("GetModelInfo", pb.GetModelInfoRequest()),
        Rpc("GetLoad", pb.GetLoadRequest()),
        Rpc("ClearCaches", pb.ClearCachesRequest()),
        Rpc("Attend", attend),
        Rpc("Explain", attention_pb.ExplainRequest(call=attend)),
        Post("/v1/completions", settings | {"prompt": texts[:3], "logprobs": 1}),
        Post("/v1/chat/completions", chat | {"stream": True}),
        Post("/v1/chat/completions", chat | tools),
        Post("/v1/embeddings", {"input": texts}),
        Post("/v1/rerank", {"query": "fish", "documents": texts}),
    ]


BAD_CASES = [
    Rpc("Generate", request("x" * 5000)),
    Rpc("GenerateStream", request("a", sampling={"top_p": 2})),
    Rpc("Generate", request("a", model="absent")),
    Rpc("Generate", request("a", constraint={"regex": "("}, stopping={"ignore_eos": False})),
    Rpc("Embed", pb.EmbedRequest(inputs=[{"text": "a"}, {"text": "x" * 5000}])),
    Rpc("Attend", attention_pb.AttendRequest()),
    Post("/v1/completions", b'{"prompt": [[[['),
    Post("/v1/completions", {"prompt": ["a", "x" * 5000], "stream": True}),
    Post("/v1/unknown", {"prompt": "a"}),
]
