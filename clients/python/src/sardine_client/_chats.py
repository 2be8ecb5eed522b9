"""Messages, tools and tool choices, in OpenAI's shapes or in ours, as the fields of a request.

A member that is unknown stays, so that writing the request names it in an error.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ._messages import blaming, json_object, listed, mapped

Fields = dict[str, Any]

# What clients note on a message for themselves.
_NOTES = (
    *("id", "index", "status", "type", "parsed", "annotations", "metadata", "usage"),
    *("cache_control", "provider_specific_fields"),
)
_TEXT_PARTS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}


def _members(value: Any) -> Fields:
    """Those that are set, of a dict or of one of the openai package's objects."""
    if hasattr(value, "model_dump"):
        value = value.model_dump(exclude_none=True, warnings=False)
    return {name: member for name, member in mapped(value).items() if member is not None}


def _flat(value: Any) -> Fields:
    """A tool, a call or a choice, with the members of its `function` as its own."""
    members = _members(value)
    if (kind := members.pop("type", "function")) != "function":
        raise ValueError(f"its type must be 'function', not {kind!r}")
    members.pop("cache_control", None)
    function = _members(members.pop("function", {}))
    return members | function


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"expected a str, not {type(value).__name__}")
    return value


def _image(part: Fields) -> Fields:
    """A text is always a URL, so that no text from elsewhere makes the client read a file."""
    for name in ("file_id", "min_pixels", "max_pixels", "resized_width", "resized_height"):
        if name in part:
            raise ValueError(f"an image's {name} is not supported")
    source = part.get("image", part.get("url", part.get("image_url")))
    if isinstance(source, os.PathLike):
        return {"image": Path(source).read_bytes()}
    if isinstance(source, bytes | bytearray | memoryview):
        return {"image": bytes(source)}
    if isinstance(source, Mapping):
        source = source.get("url")
    if not isinstance(source, str):
        raise TypeError(f"an image must be bytes, a Path or a URL, not {type(source).__name__}")
    return {"image_url": source}


def _content(values: Any) -> tuple[list[Fields], str]:
    """The texts and images, and the thinking."""
    parts, thoughts = [], []
    for part in map(_members, listed(values)):
        kind = part.get("type")
        if kind in _TEXT_PARTS:
            parts.append({"text": _text(part.get(_TEXT_PARTS[kind]))})
        elif kind in ("image", "image_url", "input_image"):
            parts.append(_image(part))
        elif kind in ("thinking", "reasoning"):
            thoughts.append(_text(part.get(kind, part.get("text"))))
        else:
            raise ValueError(f"a part's type must be 'text', 'image' or 'image_url', not {kind!r}")
    return parts, "\n".join(thoughts)


def _call(value: Any) -> Fields:
    call = _flat(value)
    for note in ("index", "parsed_arguments", "provider_specific_fields"):
        call.pop(note, None)
    if isinstance(call.get("arguments"), Mapping):
        call["arguments"] = json.dumps(dict(call["arguments"]), ensure_ascii=False)
    return call


def _message(value: Any, path: str) -> Fields:
    with blaming(path):
        message = {
            name: member
            for name, member in _members(value).items()
            if name not in _NOTES and (name == "content" or member != [])
        }
    thoughts = [message.pop(name, "") for name in ("reasoning_content", "reasoning", "thinking")]
    if not isinstance(message.get("content", ""), str):
        with blaming(f"{path}.content"):
            parts, thought = _content(message.pop("content"))
        if all("text" in part for part in parts):
            message["content"] = "\n".join(part["text"] for part in parts)
        else:
            message["parts"] = parts
        thoughts.append(thought)
    with blaming(path):
        # Servers give the same thinking under several names.
        message["reasoning_content"] = "\n".join(dict.fromkeys(filter(None, map(_text, thoughts))))
        if (refusal := message.pop("refusal", "")) not in ("", message.get("content")):
            message["content"] = message.get("content", "") + _text(refusal)
    with blaming(f"{path}.tool_calls"):
        message["tool_calls"] = [_call(call) for call in listed(message.get("tool_calls", []))]
    return message


def messages(values: Any) -> list[Fields]:
    with blaming("messages"):
        items = listed(values)
    return [_message(item, f"messages[{i}]") for i, item in enumerate(items)]


def _tool(value: Any, path: str) -> Fields:
    with blaming(path):
        tool = _flat(value)
    if "parameters" in tool:
        tool["parameters"] = json_object(f"{path}.parameters", tool["parameters"])
    return tool


def tools(values: Any) -> list[Fields]:
    with blaming("tools"):
        items = listed(values)
    return [_tool(item, f"tools[{i}]") for i, item in enumerate(items)]


def tool_choice(value: Any) -> Fields:
    with blaming("tool_choice"):
        choice: Fields = {"mode": value} if isinstance(value, str) else _members(value)
        if choice.get("type") == "allowed_tools":
            del choice["type"]
            choice |= _members(choice.pop("allowed_tools", {}))
            choice["allowed"] = [
                _flat(tool).get("name") for tool in listed(choice.pop("tools", []))
            ]
        choice = _flat(choice)
        # In the request, an empty list would allow them all.
        if "allowed" in choice and len(choice["allowed"]) == 0:
            raise ValueError("it allows no tool; use 'none' for that")
    if choice.get("mode") == "auto":
        del choice["mode"]
    return choice
