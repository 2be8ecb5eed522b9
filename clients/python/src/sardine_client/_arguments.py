"""The calls' keyword arguments. The .proto files give each one's meaning, range and default."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._results import Attended

Integers: TypeAlias = Sequence[int] | NDArray[np.integer[Any]]
Input: TypeAlias = str | Integers
"""Text, or token ids."""


class Dumpable(Protocol):
    """One of the openai package's objects, or any other model of pydantic's."""

    def model_dump(self) -> dict[str, Any]: ...


Messages: TypeAlias = Sequence[Mapping[str, Any] | Dumpable]
"""Each is as OpenAI has it, or has the fields of Chat.Message."""


class CallOptions(TypedDict, total=False):
    timeout: float | None
    request_id: str | None
    headers: Mapping[str, str] | None


class ModelOptions(CallOptions, total=False):
    model: str | None


class JobOptions(ModelOptions, total=False):
    priority: int | None
    cache_salt: str | None


class SamplingOptions(TypedDict, total=False):
    temperature: float | None
    top_p: float | None
    top_k: int | None
    min_p: float | None
    seed: int | None
    repetition_penalty: float | None
    frequency_penalty: float | None
    presence_penalty: float | None
    logit_bias: Mapping[int, float] | None
    allowed_token_ids: Integers | None


class StoppingOptions(TypedDict, total=False):
    max_tokens: int | None
    min_tokens: int | None
    stop: str | Sequence[str] | None
    ignore_eos: bool
    stop_token_ids: Integers | None
    max_thinking_tokens: int | None


class OutputOptions(TypedDict, total=False):
    logprobs: int | None
    prompt_token_ids: bool
    prompt_logprobs: int | None
    skip_special_tokens: bool | None


class ConstraintOptions(TypedDict, total=False):
    """At most one."""

    json_schema: Mapping[str, Any] | None
    json_object: bool
    regex: str | None
    choices: Sequence[str] | None


class ToolChoice(TypedDict, total=False):
    mode: Literal["auto", "none", "required"] | None
    name: str | None
    parallel: bool | None
    allowed: Sequence[str] | None


OpenAiToolChoice: TypeAlias = Literal["auto", "none", "required"] | Mapping[str, Any] | Dumpable


class TemplateOptions(TypedDict, total=False):
    add_generation_prompt: bool | None
    continue_final_message: bool
    template_arguments: Mapping[str, Any] | None
    tools: Sequence[Mapping[str, Any] | Dumpable] | None
    reasoning_effort: str | None


class GenerateOptions(
    JobOptions, SamplingOptions, StoppingOptions, ConstraintOptions, OutputOptions, total=False
):
    n: int | None
    truncate_prompt_tokens: int | None


class ChatOptions(GenerateOptions, TemplateOptions, total=False):
    tool_choice: ToolChoice | OpenAiToolChoice | None
    parallel_tool_calls: bool | None


class ScoreOptions(JobOptions, total=False):
    context: Input | None
    top_logprobs: int | None


class EmbedOptions(JobOptions, total=False):
    prompt_name: str | None
    truncate: bool | None
    truncate_prompt_tokens: int | None
    normalize: bool | None
    dimensions: int | None


class RerankOptions(JobOptions, total=False):
    top_n: int | None
    truncate: bool | None
    truncate_prompt_tokens: int | None


class ClassifyOptions(JobOptions, total=False):
    truncate: bool | None
    truncate_prompt_tokens: int | None
    logits: bool


class TokenizeOptions(ModelOptions, TemplateOptions, total=False):
    add_special_tokens: bool | None


class DetokenizeOptions(ModelOptions, total=False):
    skip_special_tokens: bool


class NeighborhoodAxis(TypedDict, total=False):
    kernel: int
    stride: int
    dilation: int
    causal: bool
    extent: int


class TileSize(TypedDict, total=False):
    queries: int
    keys: int


class TileLists(TypedDict, total=False):
    tile: TileSize
    shape: Integers
    kv_num_blocks: Integers
    kv_indices: Integers
    full_kv_num_blocks: Integers
    full_kv_indices: Integers


class Mask(TypedDict, total=False):
    causal: Literal["none", "top_left", "bottom_right", "dont_care", "offsets"]
    offsets: Integers | None
    left: int | None
    right: int | None
    window: int | None
    chunk: int | None
    sink_tokens: int | None
    dense: NDArray[np.bool_] | None
    tiles: TileLists | None
    neighborhood: Sequence[NeighborhoodAxis] | None


class Pack(TypedDict, total=False):
    form: Literal["lengths", "cu_seqlens", "document_ids", "position_ids", "id_mask"]
    rows: Sequence[Integers] | NDArray[np.integer[Any]]
    width: int | None
    context: int | None


class Dropout(TypedDict, total=False):
    rate: float
    seed: int
    offset: int


class AttendOptions(CallOptions, total=False):
    cu_seqlens_q: Integers | None
    cu_seqlens_k: Integers | None
    key_lengths: Integers | None
    key_starts: Integers | None
    page_table: Sequence[Sequence[int]] | Integers | None
    page_size: int | None
    pack: Pack | None
    mask: Mask | None
    additional_k: NDArray[Any] | None
    additional_v: NDArray[Any] | None
    scale: float | None
    softcap: float | None
    bias: NDArray[Any] | None
    alibi: bool
    alibi_slopes: ArrayLike | None
    sinks: ArrayLike | None
    dropout: Dropout | None
    q_scale: ArrayLike | None
    k_scale: ArrayLike | None
    v_scale: ArrayLike | None
    merge_with: Sequence[Attended] | None
    output_dtype: Literal["f32", "f16", "bf16"] | None
    device: Literal["cpu", "cuda"] | None
    kernel: str | None
