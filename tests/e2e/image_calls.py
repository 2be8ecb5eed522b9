"""A chat about pictures, in each API. Its `parts` are texts, and pictures as bytes or as a Url."""

import base64

from pictures import data_url
from server import pb

CHAT = "/v1/chat/completions"


class Url(str):
    pass


def is_text(part):
    return type(part) is str


def url_of(part):
    return part if isinstance(part, Url) else data_url(part)


def chat_parts(parts):
    return [
        {"type": "text", "text": part}
        if is_text(part)
        else {"type": "image_url", "image_url": {"url": url_of(part)}}
        for part in parts
    ]


def input_parts(parts):
    return [
        {"type": "input_text", "text": part}
        if is_text(part)
        else {"type": "input_image", "image_url": url_of(part), "detail": "auto"}
        for part in parts
    ]


def blocks_of(parts):
    def source(part):
        if isinstance(part, Url):
            return {"type": "url", "url": part}
        data = base64.b64encode(part).decode()
        return {"type": "base64", "media_type": "image/png", "data": data}

    return [
        {"type": "text", "text": part}
        if is_text(part)
        else {"type": "image", "source": source(part)}
        for part in parts
    ]


def user(content):
    return [{"role": "user", "content": content}]


def chat(*parts, **fields):
    """The body of a greedy chat completion."""
    usual = {"temperature": 0, "max_tokens": 6, "logprobs": True}
    return {"messages": user(chat_parts(parts))} | usual | fields


def grpc_chat(*parts):
    kinds = {str: "text", bytes: "image", Url: "image_url"}
    chat = {"messages": [{"role": "user", "parts": [{kinds[type(p)]: p} for p in parts]}]}
    return pb.GenerateRequest(
        chat=chat, sampling={"temperature": 0}, stopping={"max_tokens": 6}, output={"logprobs": 0}
    )
