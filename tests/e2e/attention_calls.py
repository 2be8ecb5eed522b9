"""Between PyTorch's tensors and the Attention service's messages."""

import itertools

import torch

from server import PATIENCE
from server import attention_pb as pb

DTYPES = {
    torch.float32: pb.DTYPE_F32,
    torch.float16: pb.DTYPE_F16,
    torch.bfloat16: pb.DTYPE_BF16,
    torch.float8_e4m3fn: pb.DTYPE_F8_E4M3,
    torch.float8_e5m2: pb.DTYPE_F8_E5M2,
    torch.bool: pb.DTYPE_BOOL,
}
CAUSAL = {"causal": "CAUSAL_BOTTOM_RIGHT"}


def to_fields(value):
    if isinstance(value, torch.Tensor):
        data = value.contiguous().flatten().view(torch.uint8).numpy().tobytes()
        return pb.Tensor(dtype=DTYPES[value.dtype], shape=value.shape, data=data)
    if isinstance(value, dict):
        return {key: to_fields(field) for key, field in value.items()}
    return value


def from_message(tensor):
    dtype = next(ours for ours, theirs in DTYPES.items() if theirs == tensor.dtype)
    return torch.frombuffer(bytearray(tensor.data), dtype=dtype).reshape(tuple(tensor.shape))


def attend_request(q=None, k=None, v=None, **fields):
    return pb.AttendRequest(**to_fields({"q": q, "k": k, "v": v} | fields))


def attend(server, *operands, **fields):
    """The output and the log-sum-exp."""
    reply = server.attention.Attend(attend_request(*operands, **fields), timeout=PATIENCE)
    return from_message(reply.output), from_message(reply.lse)


def explain(server, call, **fields):
    request = pb.ExplainRequest(call=attend_request(**call), **fields)
    return server.attention.Explain(request, timeout=PATIENCE)


def offsets(lengths):
    return [0, *itertools.accumulate(lengths)]


def pack(rows, form="FORM_LENGTHS", **fields):
    return {"form": form, "rows": [{"values": row} for row in rows], **fields}
