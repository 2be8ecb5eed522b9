"""A client for the Sardine inference server. Its public names are those in `__all__`."""

from ._async_client import AsyncClient
from ._client import Client
from ._connection import Tls
from ._error import Error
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

__all__ = [
    "AsyncClient",
    "Attended",
    "Choice",
    "Classes",
    "Client",
    "Embeddings",
    "Error",
    "Generation",
    "Logprob",
    "ModelInfo",
    "Ranking",
    "Score",
    "Scores",
    "Tls",
    "ToolCall",
    "Usage",
]
