"""Streams of Responses and of Messages, checked and put together by hand."""

import json

from http_calls import named_events

RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
QUESTION = "When is high water?"
PORT = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}


def streamed_response(server, body):
    """The last event's response. Its items must be what the events before it add up to."""
    found = named_events(server, RESPONSES, body)
    assert [event["sequence_number"] for event in found] == list(range(len(found)))
    created, *within, last = found
    assert (created["type"], created["response"]["output"]) == ("response.created", [])
    assert last["type"] == "response." + last["response"]["status"]
    items, item = [], None
    for event in within:
        kind = event["type"].removeprefix("response.")
        if kind == "in_progress":
            continue
        assert event["output_index"] == len(items)
        if kind == "output_item.added":
            assert item is None and event["item"]["status"] == "in_progress"
            item, text, logprobs = event["item"], "", []
        elif kind == "output_item.done":
            done = event["item"]
            part = done.get("content", [done])[0]
            whole = part.get("text", part.get("input", part.get("arguments")))
            assert done["id"] == item["id"] and part.get("logprobs", []) == logprobs
            assert text == whole or done["type"] == "tool_search_call"
            items.append(done)
            item = None
        else:
            assert event["item_id"] == item["id"]
            if kind.endswith(".delta"):
                text += event["delta"]
                logprobs += event.get("logprobs", [])
            elif not kind.startswith("content_part"):
                assert text == event.get("text", event.get("input", event.get("arguments")))
    assert item is None and last["response"]["output"] == items
    assert last["response"]["id"] == created["response"]["id"]
    return last["response"]


def streamed_message(server, body):
    found = [event for event in named_events(server, MESSAGES, body) if event["type"] != "ping"]
    start, *within, delta, stop = found
    kinds = [event["type"] for event in (start, delta, stop)]
    assert kinds == ["message_start", "message_delta", "message_stop"]
    message, block = start["message"], None
    for event in within:
        assert event["index"] == len(message["content"])
        if event["type"] == "content_block_start":
            assert block is None
            block = event["content_block"]
        elif event["type"] == "content_block_delta":
            [key] = event["delta"].keys() - {"type"}
            block[key] = block.get(key, "") + event["delta"][key]
        else:
            if block["type"] == "tool_use":
                block["input"] = json.loads(block.pop("partial_json"))
            message["content"].append(block)
            block = None
    assert block is None
    return message | delta["delta"] | {"usage": delta["usage"]}


def steady(reply):
    """A reply without what may differ between two runs of a request."""
    kept = {
        k: v for k, v in reply.items() if k not in ("id", "created_at", "completed_at", "usage")
    }
    if "output" in kept:
        kept["output"] = [item | {"id": None} for item in kept["output"]]
    usage = reply["usage"]
    prompt = usage["input_tokens"] + usage.get("cache_read_input_tokens", 0)
    return kept | {"usage": (prompt, usage["output_tokens"], usage["output_tokens_details"])}
