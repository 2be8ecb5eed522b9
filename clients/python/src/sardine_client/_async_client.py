"""The client for asyncio."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any, Self, Unpack

import grpc
from numpy.typing import NDArray

from . import _arguments as arguments
from . import _calls as calls
from ._connection import DEFAULT_ADDRESS, CallSettings, Tls, channel_options, credentials_of
from ._error import Error, error_of
from ._results import Attended, Classes, Embeddings, Generation, ModelInfo, Ranking, Scores


class AsyncClient:
    """As Client, for the event loop in which it is made. Cancelling a task cancels its call."""

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        tls: Tls | None = None,
        timeout: float | None = None,
        retries: int = 3,
    ) -> None:
        self._settings = CallSettings(api_key, headers, timeout)
        options = channel_options(address, tls, retries)
        if tls is None:
            self._channel = grpc.aio.insecure_channel(address, options)
        else:
            self._channel = grpc.aio.secure_channel(address, credentials_of(tls), options)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Cancels the calls in hand, and disconnects."""
        await self._channel.close()

    async def generate(
        self, prompt: arguments.Input, **options: Unpack[arguments.GenerateOptions]
    ) -> Generation:
        """Continues a text or token ids."""
        return await self._unary(calls.generate(prompt, options, stream=False), options)

    def generate_stream(
        self, prompt: arguments.Input, **options: Unpack[arguments.GenerateOptions]
    ) -> AsyncGenerator[Generation, None]:
        """The same, as deltas. Closing or dropping the generator cancels the request."""
        return self._stream(calls.generate(prompt, options, stream=True), options)

    async def chat(
        self, messages: arguments.Messages, **options: Unpack[arguments.ChatOptions]
    ) -> Generation:
        """Answers a conversation."""
        return await self._unary(calls.chat(messages, options, stream=False), options)

    def chat_stream(
        self, messages: arguments.Messages, **options: Unpack[arguments.ChatOptions]
    ) -> AsyncGenerator[Generation, None]:
        """The same, as deltas. Closing or dropping the generator cancels the request."""
        return self._stream(calls.chat(messages, options, stream=True), options)

    async def score(
        self, inputs: Sequence[arguments.Input], **options: Unpack[arguments.ScoreOptions]
    ) -> Scores:
        """The logprobs of whole texts, or of continuations of a `context`."""
        return await self._unary(calls.score(inputs, options), options)

    async def embed(
        self, inputs: Sequence[arguments.Input], **options: Unpack[arguments.EmbedOptions]
    ) -> Embeddings:
        """A vector for each input."""
        return await self._unary(calls.embed(inputs, options), options)

    async def rerank(
        self, query: str, documents: Sequence[str], **options: Unpack[arguments.RerankOptions]
    ) -> Ranking:
        """Orders the documents by how well each answers the query."""
        return await self._unary(calls.rerank(query, documents, options), options)

    async def classify(
        self, inputs: Sequence[arguments.Input], **options: Unpack[arguments.ClassifyOptions]
    ) -> Classes:
        """A score for each of the model's labels, for each input."""
        return await self._unary(calls.classify("Classify", inputs, options), options)

    async def classify_tokens(
        self, inputs: Sequence[arguments.Input], **options: Unpack[arguments.ClassifyOptions]
    ) -> Classes:
        """The same for each token of each input."""
        return await self._unary(calls.classify("ClassifyTokens", inputs, options), options)

    async def tokenize(
        self, text: str | arguments.Messages, **options: Unpack[arguments.TokenizeOptions]
    ) -> list[int]:
        """The token ids of a text, or of the prompt that a conversation makes."""
        return await self._unary(calls.tokenize(text, options), options)

    async def detokenize(
        self, token_ids: arguments.Integers, **options: Unpack[arguments.DetokenizeOptions]
    ) -> str:
        """The text of token ids."""
        return await self._unary(calls.detokenize(token_ids, options), options)

    async def attend(
        self,
        q: NDArray[Any],
        k: NDArray[Any],
        v: NDArray[Any],
        **options: Unpack[arguments.AttendOptions],
    ) -> Attended:
        """Attention over arrays of [..., heads, size]."""
        return await self._unary(calls.attend(q, k, v, options), options)

    async def info(self, **options: Unpack[arguments.ModelOptions]) -> ModelInfo:
        """A model, what it can do, and how it is being run."""
        return await self._unary(calls.info(options), options)

    async def health(self, **options: Unpack[arguments.CallOptions]) -> bool:
        """Whether the server is serving. One that cannot be reached in time is not."""
        try:
            return await self._unary(calls.health(options), options)
        except Error as error:
            if calls.means_unhealthy(error):
                return False
            raise

    async def _unary(
        self, call: calls.Call[calls.Result], options: arguments.CallOptions
    ) -> calls.Result:
        method: Any = self._channel.unary_unary(call.path)
        try:
            reply = await method(call.request, **self._settings.keywords(options))
        except grpc.RpcError as failure:
            raise error_of(failure) from None
        return call.read(reply)

    async def _stream(
        self, call: calls.Call[Generation], options: arguments.CallOptions
    ) -> AsyncGenerator[Generation, None]:
        method: Any = self._channel.unary_stream(call.path)
        stream = method(call.request, **self._settings.keywords(options))
        try:
            async for reply in stream:
                yield call.read(reply)
        except grpc.RpcError as failure:
            raise error_of(failure) from None
        finally:
            stream.cancel()
