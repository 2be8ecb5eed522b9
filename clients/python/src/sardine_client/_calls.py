"""From a method's arguments to a call that either client can make."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import grpc
import numpy as np

from . import _arguments as arguments
from . import _chats as chats
from . import _replies as replies
from ._error import Error
from ._messages import blaming, fill, json_object, listed
from ._protocol import message_types
from ._results import Attended, Classes, Embeddings, Generation, ModelInfo, Ranking, Scores

Result = TypeVar("Result")
Fields = dict[str, Any]

_INFERENCE = "sardine.v1.Inference"
_ALWAYS_F32 = ("alibi_slopes", "sinks", "q_scale", "k_scale", "v_scale")


@dataclass(frozen=True)
class Call(Generic[Result]):
    path: str
    request: bytes
    read: Callable[[bytes], Result]


def _call(service: str, method: str, fields: Fields, read: Callable[[Any], Result]) -> Call[Result]:
    request_type, reply_type = message_types(service, method)
    request = request_type()
    fill(request, fields)
    return Call(
        f"/{service}/{method}",
        request.SerializeToString(),
        lambda reply: read(reply_type.FromString(reply)),
    )


def _fields(options: Mapping[str, Any], allowed: Any) -> Fields:
    """The options that go into the request, given the TypedDict that lists them all."""
    for name in options:
        if name not in allowed.__annotations__:
            raise TypeError(f"unexpected keyword argument {name!r}")
    fields = {name: value for name, value in options.items() if value is not None}
    _take(fields, arguments.CallOptions.__annotations__)
    return fields


def _take(fields: Fields, names: Iterable[str]) -> Fields:
    return {name: fields.pop(name) for name in names if name in fields}


def _input(name: str, value: Any, text_field: str = "text") -> Fields:
    if isinstance(value, str):
        return {text_field: value}
    if isinstance(value, bytes | Mapping) or not isinstance(value, Iterable):
        raise TypeError(f"{name}: must be text or token ids, not {type(value).__name__}")
    return {"tokens": {"ids": value}}


def _inputs(inputs: Any) -> list[Fields]:
    with blaming("inputs"):
        items = listed(inputs)
    return [_input(f"inputs[{i}]", item) for i, item in enumerate(items)]


def _take_chat(messages: Any, fields: Fields) -> Fields:
    chat = _take(fields, arguments.TemplateOptions.__annotations__)
    if "template_arguments" in chat:
        chat["template_arguments"] = json_object("template_arguments", chat["template_arguments"])
    if "tools" in chat:
        chat["tools"] = chats.tools(chat["tools"])
    return chat | {"messages": chats.messages(messages)}


def _take_constraint(fields: Fields) -> Fields | None:
    constraint = _take(fields, arguments.ConstraintOptions.__annotations__)
    if not constraint.get("json_object", True):
        del constraint["json_object"]
    if len(constraint) > 1:  # Protobuf would keep the last, and say nothing.
        raise TypeError(f"a request takes one constraint, not {' and '.join(constraint)}")
    if "json_schema" in constraint:
        return {"json_schema": json_object("json_schema", constraint["json_schema"])}
    if "choices" in constraint:
        return {"choices": {"texts": constraint["choices"]}}
    return constraint or None


def _generation(fields: Fields, stream: bool) -> Call[Generation]:
    if isinstance(fields.get("stop"), str):
        fields["stop"] = [fields["stop"]]
    if np.size(fields.get("allowed_token_ids", 0)) == 0:  # In the request, that would allow all.
        raise ValueError("allowed_token_ids: needs at least 1 entry")
    fields["sampling"] = _take(fields, arguments.SamplingOptions.__annotations__)
    fields["stopping"] = _take(fields, arguments.StoppingOptions.__annotations__)
    fields["output"] = _take(fields, arguments.OutputOptions.__annotations__)
    fields["constraint"] = _take_constraint(fields)
    return _call(_INFERENCE, "GenerateStream" if stream else "Generate", fields, replies.generation)


def generate(prompt: Any, options: Mapping[str, Any], *, stream: bool) -> Call[Generation]:
    fields = _fields(options, arguments.GenerateOptions)
    return _generation(fields | _input("prompt", prompt, text_field="prompt"), stream)


def chat(messages: Any, options: Mapping[str, Any], *, stream: bool) -> Call[Generation]:
    fields = _fields(options, arguments.ChatOptions)
    fields["chat"] = _take_chat(messages, fields)
    fields["tool_choice"] = chats.tool_choice(fields.get("tool_choice", {}))
    if "parallel_tool_calls" in fields:
        fields["tool_choice"]["parallel"] = fields.pop("parallel_tool_calls")
    return _generation(fields, stream)


def score(inputs: Any, options: Mapping[str, Any]) -> Call[Scores]:
    fields = _fields(options, arguments.ScoreOptions) | {"inputs": _inputs(inputs)}
    if "context" in fields:
        fields["context"] = _input("context", fields["context"])
    return _call(_INFERENCE, "Score", fields, replies.scores)


def embed(inputs: Any, options: Mapping[str, Any]) -> Call[Embeddings]:
    fields = _fields(options, arguments.EmbedOptions) | {"inputs": _inputs(inputs)}
    return _call(_INFERENCE, "Embed", fields, replies.embeddings)


def rerank(query: str, documents: Any, options: Mapping[str, Any]) -> Call[Ranking]:
    fields = _fields(options, arguments.RerankOptions) | {"query": query, "documents": documents}
    return _call(_INFERENCE, "Rerank", fields, replies.ranking)


def classify(method: str, inputs: Any, options: Mapping[str, Any]) -> Call[Classes]:
    fields = _fields(options, arguments.ClassifyOptions) | {"inputs": _inputs(inputs)}
    return _call(_INFERENCE, method, fields, replies.classes)


def tokenize(text: Any, options: Mapping[str, Any]) -> Call[list[int]]:
    fields = _fields(options, arguments.TokenizeOptions)
    if not isinstance(text, str):
        fields["chat"] = _take_chat(text, fields)
    elif misplaced := _take(fields, arguments.TemplateOptions.__annotations__):
        raise TypeError(f"{next(iter(misplaced))} is for messages, not for a text")
    else:
        fields["text"] = text
    return _call(_INFERENCE, "Tokenize", fields, lambda reply: list(reply.token_ids))


def detokenize(token_ids: Any, options: Mapping[str, Any]) -> Call[str]:
    fields = _fields(options, arguments.DetokenizeOptions) | {"token_ids": token_ids}
    return _call(_INFERENCE, "Detokenize", fields, lambda reply: reply.text)


def info(options: Mapping[str, Any]) -> Call[ModelInfo]:
    fields = _fields(options, arguments.ModelOptions)
    return _call(_INFERENCE, "GetModelInfo", fields, replies.model_info)


def health(options: Mapping[str, Any]) -> Call[bool]:
    fields = _fields(options, arguments.CallOptions)
    return _call(
        "grpc.health.v1.Health", "Check", fields, lambda reply: reply.status == reply.SERVING
    )


def means_unhealthy(error: Error) -> bool:
    return error.code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)


def attend(q: Any, k: Any, v: Any, options: Mapping[str, Any]) -> Call[Attended]:
    fields = _fields(options, arguments.AttendOptions) | {"q": q, "k": k, "v": v}
    for name, value in fields.items():
        with blaming(name):
            if name in _ALWAYS_F32:
                fields[name] = np.asarray(value, np.float32)
            elif name == "page_table":
                fields[name] = np.ravel(value)
            elif name == "pack" and "rows" in value:
                rows = [{"values": row} for row in listed(value["rows"])]
                fields[name] = {**value, "rows": rows}
            elif name == "mask" and isinstance(value, Mapping) and value.get("tiles"):
                fields[name] = {**value, "tiles": _flattened(value["tiles"])}
            elif name == "merge_with":
                fields[name] = [_part(part) for part in listed(value)]
    return _call("sardine.v1.Attention", "Attend", fields, replies.attended)


def _flattened(tiles: Any) -> Fields:
    return {
        name: value.ravel() if isinstance(value, np.ndarray) else value
        for name, value in dict(tiles).items()
    }


def _part(part: Any) -> Fields:
    if not isinstance(part, Attended):
        raise TypeError(f"expected an Attended, not {type(part).__name__}")
    return {"output": part.output, "lse": part.lse}
