"""The Attention service as a server: errors, limits, dispatch, and life beside a model."""

import grpc
import pytest
import torch
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from attention_calls import CAUSAL, attend, attend_request, explain, pack
from paths import BUILD
from server import PATIENCE, Server, attention_pb, eventually, pb, run

Code = grpc.StatusCode
X = torch.zeros(8, 2, 4)


def failure(call, *args, **fields):
    with pytest.raises(grpc.RpcError) as error:
        call(*args, **fields)
    return error.value.code(), error.value.details()


def f32(shape, data=b""):
    return {"dtype": "DTYPE_F32", "shape": shape, "data": data}


@pytest.mark.parametrize(
    ("fields", "start"),
    [
        ({"cu_seqlens_q": [0, 5, 3]}, "cu_seqlens_q falls"),
        ({"cu_seqlens_q": [1, 8]}, "cu_seqlens_q starts at 1"),
        ({"cu_seqlens_q": [0, 8], "cu_seqlens_k": [0, 9]}, "cu_seqlens_k ends at 9"),
        ({"v": X[:7]}, "v has the shape"),
        ({"k": f32([8, 2, 4], b"1234")}, "k has 4 bytes"),
        ({"q": f32([1 << 62, 4, 4])}, "q has the shape [4611686018427387904, 4, 4], which overf"),
        ({"q": f32([1 << 29, 1 << 29, 64])}, "q has the shape"),
        ({"q": {"shape": [8, 2, 4]}}, "q.dtype is not set"),
        ({"bias": {"dtype": 99}}, "bias.dtype is no known type"),
        ({"mask": {"causal": 9}}, "mask.causal"),
        ({"mask": {"tiles": {"shape": [1]}}}, "mask.tiles.shape"),
        ({"device": "tpu\r\n"}, r'device must be cpu or cuda, not "tpu\r\n"'),
        ({"pack": pack([[5, 2]])}, "q has the shape [8, 2, 4], and pack needs [1, 7,"),
        ({"pack": pack([[5, 3]], context=4)}, "pack: sequence 0 has 5 tokens"),
        ({"pack": pack([[8]]), "cu_seqlens_q": [0, 8]}, "pack goes with no"),
        ({"alibi": True, "alibi_slopes": torch.ones(2)}, "alibi and alibi_slopes"),
        ({"merge_with": [{"output": f32([1], b"1234")}]}, "merge_with"),
    ],
)
def test_a_wrong_argument_is_named(no_model, fields, start):
    code, message = failure(attend, no_model, **{"q": X, "k": X, "v": X} | fields)
    assert (code, message[: len(start)]) == (Code.INVALID_ARGUMENT, start)


def long_call(keys):
    """A small request that is much work, since one page of keys is used over and over."""
    q, k = torch.ones(2048, 1, 16), torch.ones(1024, 1, 16)
    table = [0] * (keys // 1024)
    return {"q": q, "k": k, "v": k, "page_table": table, "page_size": 1024, "key_lengths": [keys]}


def test_size_and_work_are_bounded(no_model):
    huge = f32([1 << 24, 1, 1], bytes(64 << 20))
    wide = {"q": torch.ones(8192, 1, 1), "k": torch.ones(1, 1, 1), "v": torch.ones(1, 1, 4096)}
    for (code, message), wanted in (
        (failure(attend, no_model, huge), str(64 << 20)),
        (failure(attend, no_model, pack=pack([[]] * (1 << 20))), f"{1 << 20} fields"),
        (failure(attend, no_model, page_table=[-1] * (1 << 21)), "lists of integers"),
        (failure(attend, no_model, **wide), "output of shape [8192, 1, 4096]"),
        (failure(attend, no_model, **long_call(1 << 29)), "multiply-adds"),
        (failure(attend, no_model, **long_call(1 << 29), mask={"chunk": 1 << 29}), "steps"),
        (failure(attend, no_model, **long_call(1 << 20), kernel="reference"), "multiply-adds"),
        (failure(explain, no_model, {"pack": pack([[1 << 29]])}), "queries to explain"),
        (failure(explain, no_model, {"pack": pack([[1 << 14]])}, dense="DTYPE_BOOL"), "dense mask"),
        (failure(explain, no_model, {"pack": pack([[1 << 20]])}, tiles={}), "larger tiles"),
    ):
        assert code == Code.RESOURCE_EXHAUSTED and wanted in message
    ones = torch.ones(8192, 8, 64)  # 48 MiB in all.
    output = attend(no_model, ones, ones, ones, mask=CAUSAL | {"window": 2})[0]
    torch.testing.assert_close(output, ones)


def test_replies_that_nobody_reads_are_bounded(no_model):
    request = attention_pb.ExplainRequest(call={"cu_seqlens_q": [0, 8192]}, dense="DTYPE_BOOL")
    with no_model.connect(("grpc.http2.bdp_probe", 0)) as channel:
        # As a stream, the reply stays with the server until it is asked for.
        ask = channel.unary_stream("/sardine.v1.Attention/Explain")
        unread = [ask(request.SerializeToString(), timeout=PATIENCE) for _ in range(5)]
        refused = eventually(lambda: [call for call in unread if call.done()])
        assert "replies that clients have not read" in refused[0].details()
    eventually(lambda: no_model.attention.Explain.future(request, PATIENCE).code() == Code.OK)


def test_dispatch_explains_itself_as_a_query_and_as_an_error(no_model):
    call = {"cu_seqlens_q": [0, 5, 8, 16], "mask": CAUSAL | {"window": 4}}
    reply = explain(no_model, call)
    assert (reply.kernel, reply.visible_cells, reply.padded_cells) == ("cpu-plain", 46, 192)
    half = call | {"q": {"dtype": "DTYPE_F16"}, "softcap": 30}
    assert explain(no_model, half, gpu=90).kernel == "cuda-general"
    assert {one.kernel: one.refusal for one in explain(no_model, half, gpu=75).candidates} == {
        "cuda-plain": "sm_75 is below sm_80; it cannot do softcap",
        "cuda-general": "sm_75 is below sm_80",
        "cpu-plain": "it cannot do softcap",
        "cpu-general": "",
        "reference": "it is slow, and runs only if kernel names it",
    }
    code, message = failure(attend, no_model, X, X, X, kernel="cpu-plain", softcap=30)
    assert code == Code.UNIMPLEMENTED and "cpu-plain: it cannot do softcap" in message


def test_a_gpu_takes_16_bits_and_leaves_the_rest_to_the_cpu():
    emulated = {"program": BUILD / "sardine_emulated", "env": {"SARDINE_DEVICE": "auto"}}
    q, k, v = torch.randn(3, 70, 2, 32, generator=torch.Generator().manual_seed(0)).half()
    with Server("--no-model", **emulated) as server:
        assert explain(server, {"q": q}).kernel == "cuda-plain"
        assert explain(server, {"q": q.float()}).kernel == "cpu-plain"
        on_cpu = attend(server, q, k, v, mask=CAUSAL, alibi=True, device="cpu")[0]
        on_gpu = attend(server, q, k, v, mask=CAUSAL, alibi=True, device="cuda")[0]
        torch.testing.assert_close(on_gpu, on_cpu, atol=2e-3, rtol=0)
        for dtype, name in ((torch.float32, "f32"), (torch.float8_e4m3fn, "fp8 e4m3")):
            x = X.to(dtype)
            assert f"the inputs are {name}" in failure(attend, server, x, x, x, device="cuda")[1]


def test_with_no_model_the_rest_of_the_api_says_so(no_model):
    assert no_model.serving() and no_model.serving("sardine.v1.Attention")
    assert not no_model.serving("sardine.v1.Inference")
    assert (
        "sardine.v1.Attention" in ProtoReflectionDescriptorDatabase(no_model.channel).get_services()
    )
    refusal = (Code.FAILED_PRECONDITION, "the server was started with --no-model")
    assert failure(no_model.generate, "hi") == refusal
    assert failure(no_model.stub.GetModelInfo, pb.GetModelInfoRequest()) == refusal
    no_model.stub.ClearCaches(pb.ClearCachesRequest(), timeout=PATIENCE)
    before = no_model.load().mask_cache
    for _ in range(3):
        attend(no_model, X, X, X)
    after = no_model.load().mask_cache
    assert (after.entries, after.hits - before.hits, after.misses - before.misses) == (1, 2, 1)
    assert "cannot both" in run("serve", "a/b", "--no-model").stderr


def start_long_call(server):
    misses = server.load().mask_cache.misses
    call = server.attention.Attend.future(attend_request(**long_call(1 << 20)), timeout=PATIENCE)
    eventually(lambda: server.load().mask_cache.misses > misses)
    return call


def test_generation_and_attend_both_advance(tiny):
    alone = tiny.generate([1], 20).choices[0].token_ids
    call = start_long_call(tiny)
    assert tiny.generate([1], 20).choices[0].token_ids == alone
    assert not call.done()
    call.cancel()
    stream = tiny.stream([1], 150_000)
    next(stream)
    assert (attend(tiny, **long_call(1 << 13))[0] == 1).all()
    assert tiny.load().queue.running == 1
    stream.cancel()


def test_a_drain_finishes_the_call_in_hand_and_refuses_new_ones():
    with Server("--no-model", "--threads", 1) as server:
        call = start_long_call(server)
        server.process.terminate()
        eventually(lambda: not server.serving())
        codes = (failure(attend, server, X, X, X)[0] for _ in range(2))
        # The first may cross the GOAWAY.
        assert next(code for code in codes if code != Code.CANCELLED) == Code.UNAVAILABLE
        assert call.result().output.shape == [2048, 1, 16]
        server.process.wait(PATIENCE)
