"""The blocking client."""

from collections.abc import Generator, Mapping, Sequence
from typing import Any, Self, Unpack

import grpc
from numpy.typing import NDArray

from . import _arguments as arguments
from . import _calls as calls
from ._connection import DEFAULT_ADDRESS, CallSettings, Tls, channel_options, credentials_of
from ._error import Error, error_of
from ._results import Attended, Classes, Embeddings, Generation, ModelInfo, Ranking, Scores


class Client:
    """A connection to one server, made at the first call. Threads may share it.

    `timeout` is in seconds, for each call with its retries, and for a stream to its end. A call
    that finds the server full or away is tried up to `retries` more times. A call that fails raises
    Error, and an argument that cannot be sent raises TypeError or ValueError.
    """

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
            self._channel = grpc.insecure_channel(address, options)
        else:
            self._channel = grpc.secure_channel(address, credentials_of(tls), options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancels the calls in hand, and disconnects."""
        self._channel.close()

    def generate(
        self, prompt: arguments.Input, **options: Unpack[arguments.GenerateOptions]
    ) -> Generation:
        """Continues a text or token ids."""
        return self._unary(calls.generate(prompt, options, stream=False), options)

    def generate_stream(
        self, prompt: arguments.Input, **options: Unpack[arguments.GenerateOptions]
    ) -> Generator[Generation, None, None]:
        """The same, as deltas. Closing or dropping the generator cancels the request."""
        return self._stream(calls.generate(prompt, options, stream=True), options)

    def chat(
        self, messages: arguments.Messages, **options: Unpack[arguments.ChatOptions]
    ) -> Generation:
        """Answers a conversation."""
        return self._unary(calls.chat(messages, options, stream=False), options)

    def chat_stream(
        self, messages: arguments.Messages, **options: Unpack[arguments.ChatOptions]
    ) -> Generator[Generation, None, None]:
        """The same, as deltas. Closing or dropping the generator cancels the request."""
        return self._stream(calls.chat(messages, options, stream=True), options)

    def score(
        self, inputs: Sequence[arguments.Input], **options: Unpack[arguments.ScoreOptions]
    ) -> Scores:
        """The logprobs of whole texts, or of continuations of a `context`."""
        return self._unary(calls.score(inputs, options), options)

    def embed(
        self, inputs: Sequence[arguments.Input], **options: Unpack[arguments.EmbedOptions]
    ) -> Embeddings:
        """A vector for each input."""
        return self._unary(calls.embed(inputs, options), options)

    def rerank(
        self, query: str, documents: Sequence[str], **options: Unpack[arguments.RerankOptions]
    ) -> Ranking:
        """Orders the documents by how well each answers the query."""
        return self._unary(calls.rerank(query, documents, options), options)

    def classify(
        self, inputs: Sequence[arguments.Input], **options: Unpack[arguments.ClassifyOptions]
    ) -> Classes:
        """A score for each of the model's labels, for each input."""
        return self._unary(calls.classify("Classify", inputs, options), options)

    def classify_tokens(
        self, inputs: Sequence[arguments.Input], **options: Unpack[arguments.ClassifyOptions]
    ) -> Classes:
        """The same for each token of each input."""
        return self._unary(calls.classify("ClassifyTokens", inputs, options), options)

    def tokenize(
        self, text: str | arguments.Messages, **options: Unpack[arguments.TokenizeOptions]
    ) -> list[int]:
        """The token ids of a text, or of the prompt that a conversation makes."""
        return self._unary(calls.tokenize(text, options), options)

    def detokenize(
        self, token_ids: arguments.Integers, **options: Unpack[arguments.DetokenizeOptions]
    ) -> str:
        """The text of token ids."""
        return self._unary(calls.detokenize(token_ids, options), options)

    def attend(
        self,
        q: NDArray[Any],
        k: NDArray[Any],
        v: NDArray[Any],
        **options: Unpack[arguments.AttendOptions],
    ) -> Attended:
        """Attention over arrays of [..., heads, size]."""
        return self._unary(calls.attend(q, k, v, options), options)

    def info(self, **options: Unpack[arguments.ModelOptions]) -> ModelInfo:
        """A model, what it can do, and how it is being run."""
        return self._unary(calls.info(options), options)

    def health(self, **options: Unpack[arguments.CallOptions]) -> bool:
        """Whether the server is serving. One that cannot be reached in time is not."""
        try:
            return self._unary(calls.health(options), options)
        except Error as error:
            if calls.means_unhealthy(error):
                return False
            raise

    def _unary(
        self, call: calls.Call[calls.Result], options: arguments.CallOptions
    ) -> calls.Result:
        method: Any = self._channel.unary_unary(call.path)
        try:
            reply = method(call.request, **self._settings.keywords(options))
        except grpc.RpcError as failure:
            raise error_of(failure) from None
        return call.read(reply)

    def _stream(
        self, call: calls.Call[Generation], options: arguments.CallOptions
    ) -> Generator[Generation, None, None]:
        method: Any = self._channel.unary_stream(call.path)
        stream = method(call.request, **self._settings.keywords(options))
        try:
            for reply in stream:
                yield call.read(reply)
        except grpc.RpcError as failure:
            raise error_of(failure) from None
        finally:
            stream.cancel()
