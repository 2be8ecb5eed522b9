"""What the calls return. Later versions may add fields."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True)
class Usage:
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    reasoning_tokens: int = 0


@dataclass(frozen=True, kw_only=True)
class Logprob:
    """A token's probability under the model itself, unless the server's logprobs-mode differs."""

    token_id: int
    token_bytes: bytes
    logprob: float
    top: "list[Logprob]"
    """The likeliest tokens at this position, the best first."""
    rank: int = 0
    """For a token of `prompt_logprobs`, its place among all. The likeliest has 1."""


@dataclass(frozen=True, kw_only=True)
class ToolCall:
    """A call, or in a stream a piece of one. Only the first piece has the id and the name."""

    index: int
    """Its place among the choice's calls."""
    id: str
    name: str
    arguments: str
    """JSON as the model wrote it, or the next part of that."""


@dataclass(frozen=True, kw_only=True)
class Choice:
    """One continuation of the prompt, or in a stream what has been added to it."""

    index: int
    text: str
    reasoning_content: str
    """What a model that thinks wrote before its answer."""
    tool_calls: list[ToolCall]
    token_ids: list[int]
    logprobs: list[Logprob]
    finish_reason: str | None
    """Such as "stop", "length" or "tool_calls". None until the choice has ended."""

    @property
    def message(self) -> dict[str, Any]:
        """A whole choice as the assistant's turn, to add to the conversation."""
        message: dict[str, Any] = {"role": "assistant", "content": self.text}
        if self.reasoning_content:
            message["reasoning_content"] = self.reasoning_content
        if self.tool_calls:
            message["tool_calls"] = [
                {"id": call.id, "name": call.name, "arguments": call.arguments}
                for call in self.tool_calls
            ]
        return message


@dataclass(frozen=True, kw_only=True)
class Generation:
    """A whole reply, or one delta of a stream, which holds only the choices that have news."""

    choices: list[Choice]
    seed: int
    usage: Usage | None
    """None in every delta but the last."""
    system_fingerprint: str
    prompt_token_ids: list[int]
    """If they were asked for, and in a stream only in the first delta."""
    prompt_logprobs: list[Logprob]
    """Likewise, of each of those tokens but the first."""

    @property
    def text(self) -> str:
        """That of the choice with index 0."""
        return "".join(choice.text for choice in self.choices if choice.index == 0)


@dataclass(frozen=True, kw_only=True)
class Score:
    logprob: float
    """The sum of `logprobs`."""
    logprobs: list[Logprob]
    greedy: bool
    """Whether each token was the likeliest."""


@dataclass(frozen=True, kw_only=True)
class Scores:
    scores: list[Score]
    """In the order of the inputs."""
    usage: Usage
    system_fingerprint: str


# Those with arrays have no ==, since that of arrays gives no single answer.
@dataclass(frozen=True, kw_only=True, eq=False)
class Embeddings:
    vectors: NDArray[np.float32]
    """[inputs, dimensions]"""
    usage: Usage
    system_fingerprint: str


@dataclass(frozen=True, kw_only=True)
class Ranking:
    indices: list[int]
    """The documents' places in the request, the best first."""
    scores: list[float]
    """One for each of `indices`."""
    usage: Usage
    system_fingerprint: str


@dataclass(frozen=True, kw_only=True, eq=False)
class Classes:
    labels: list[str]
    scores: list[NDArray[np.float32]]
    """For each input, [labels]. From `classify_tokens`, [tokens, labels]."""
    token_ids: list[list[int]]
    """From `classify_tokens`, each input's. Otherwise they are empty."""
    usage: Usage
    system_fingerprint: str


@dataclass(frozen=True, kw_only=True, eq=False)
class Attended:
    output: NDArray[np.floating[Any]]
    """q's shape, with the value size last. bf16 is widened to float32."""
    lse: NDArray[np.float32]
    """The log-sum-exp: q's shape without its last dimension."""


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """As GetModelInfoResponse in inference.proto."""

    name: str
    model_type: str
    parameters: int
    vocab_size: int
    max_model_len: int
    eos_token_ids: list[int]
    dtype: str
    kv_dtype: str
    backend: str
    system_fingerprint: str
    version: str
    jobs: list[str]
    dimensions: int
    max_input_tokens: int
    prompt_names: list[str]
    served_models: list[str]
    parent: str
    adapters: list[str]
    images: bool
    weight_version: str
