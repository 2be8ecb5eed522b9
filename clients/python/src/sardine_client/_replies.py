"""From the server's replies to results."""

import dataclasses
from typing import Any

import numpy as np

from ._results import (
    Attended,
    Choice,
    Classes,
    Embeddings,
    Generation,
    Logprob,
    ModelInfo,
    Ranking,
    Score,
    Scores,
    ToolCall,
    Usage,
)
from ._tensors import read_tensor


def _finish_reason(choice: Any) -> str | None:
    if not choice.finish_reason:
        return None
    known = choice.DESCRIPTOR.fields_by_name["finish_reason"].enum_type.values_by_number
    if choice.finish_reason not in known:  # The server is newer than this client.
        return "unknown"
    name: str = known[choice.finish_reason].name
    return name.removeprefix("FINISH_REASON_").lower()


def _usage(usage: Any) -> Usage:
    return Usage(
        prompt_tokens=usage.prompt_tokens,
        cached_tokens=usage.cached_tokens,
        completion_tokens=usage.completion_tokens,
        reasoning_tokens=usage.reasoning_tokens,
    )


def _logprobs(tokens: Any) -> list[Logprob]:
    return [
        Logprob(
            token_id=token.token_id,
            token_bytes=token.token_bytes,
            logprob=token.logprob,
            top=_logprobs(token.top),
            rank=token.rank,
        )
        for token in tokens
    ]


def generation(reply: Any) -> Generation:
    choices = [
        Choice(
            index=choice.index,
            text=choice.text,
            reasoning_content=choice.reasoning_content,
            tool_calls=[
                ToolCall(index=call.index, id=call.id, name=call.name, arguments=call.arguments)
                for call in choice.tool_calls
            ],
            token_ids=list(choice.token_ids),
            logprobs=_logprobs(choice.logprobs),
            finish_reason=_finish_reason(choice),
        )
        for choice in reply.choices
    ]
    return Generation(
        choices=choices,
        seed=reply.seed,
        usage=_usage(reply.usage) if reply.HasField("usage") else None,
        system_fingerprint=reply.system_fingerprint,
        prompt_token_ids=list(reply.prompt_token_ids),
        prompt_logprobs=_logprobs(reply.prompt_logprobs),
    )


def scores(reply: Any) -> Scores:
    return Scores(
        scores=[
            Score(logprob=score.logprob, logprobs=_logprobs(score.logprobs), greedy=score.greedy)
            for score in reply.scores
        ],
        usage=_usage(reply.usage),
        system_fingerprint=reply.system_fingerprint,
    )


def embeddings(reply: Any) -> Embeddings:
    return Embeddings(
        vectors=np.stack([np.array(item.values, np.float32) for item in reply.embeddings]),
        usage=_usage(reply.usage),
        system_fingerprint=reply.system_fingerprint,
    )


def ranking(reply: Any) -> Ranking:
    return Ranking(
        indices=[result.index for result in reply.results],
        scores=[result.score for result in reply.results],
        usage=_usage(reply.usage),
        system_fingerprint=reply.system_fingerprint,
    )


def classes(reply: Any) -> Classes:
    def scores_of(result: Any) -> Any:
        scores = np.array(result.scores, np.float32)
        return scores.reshape(-1, len(reply.labels)) if result.token_ids else scores

    return Classes(
        labels=list(reply.labels),
        scores=[scores_of(result) for result in reply.results],
        token_ids=[list(result.token_ids) for result in reply.results],
        usage=_usage(reply.usage),
        system_fingerprint=reply.system_fingerprint,
    )


def attended(reply: Any) -> Attended:
    return Attended(output=read_tensor(reply.output), lse=read_tensor(reply.lse))


def model_info(reply: Any) -> ModelInfo:
    values: dict[str, Any] = {}
    for field in dataclasses.fields(ModelInfo):
        value = getattr(reply, field.name)
        values[field.name] = list(value) if hasattr(value, "extend") else value
    return ModelInfo(**values)
