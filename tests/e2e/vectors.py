"""Embed and Rerank over gRPC, as tensors."""

import torch

from server import PATIENCE, pb


def embed(server, texts, **fields):
    request = pb.EmbedRequest(inputs=[{"text": text} for text in texts], **fields)
    reply = server.stub.Embed(request, timeout=PATIENCE)
    return torch.tensor([list(embedding.values) for embedding in reply.embeddings])


def rerank(server, query, documents, **fields):
    """The scores in the order of the documents."""
    request = pb.RerankRequest(query=query, documents=documents, **fields)
    results = server.stub.Rerank(request, timeout=PATIENCE).results
    assert [result.score for result in results] == sorted((r.score for r in results), reverse=True)
    return torch.tensor([result.score for result in sorted(results, key=lambda r: r.index)])


def largest_error(got, want):
    assert got.shape == want.shape
    return (got - want).abs().max().item()
