"""The Python package's operator and FlashAttention's call, held to PyTorch and NATTEN."""

import itertools
import math
import random

import ml_dtypes
import natten
import numpy as np
import pytest
import torch
from torch.nn.attention import flex_attention as flex
from torch.nn.functional import scaled_dot_product_attention

from attention_package import sa

QUERIES = [5, 0, 200, 1, 65, 70]
KEYS = [9, 3, 200, 700, 64, 0]
ROUNDING = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def close(found, wanted, tolerance=1e-5):
    torch.testing.assert_close(found.float(), wanted.float(), atol=tolerance, rtol=0)


def offsets(lengths):
    return torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32)


def ragged(dtype=torch.float32, queries=QUERIES, keys=KEYS):
    shapes = (sum(queries), 6, 32), (sum(keys), 2, 32), (sum(keys), 2, 24)
    return [torch.randn(shape).to(dtype) for shape in shapes]


def sdpa(q, k, v, **options):
    q, k, v = (x.float().transpose(-2, -3) for x in (q, k, v))
    return scaled_dot_product_attention(q, k, v, enable_gqa=True, **options).transpose(-2, -3)


def each_alone(q, k, v, bias, queries=QUERIES, keys=KEYS, **options):
    """`bias` gets each key's distance past the query, with the last ones aligned."""
    outputs = []
    for one in zip(q.split(queries), k.split(keys), v.split(keys), strict=True):
        rows, columns = len(one[0]), len(one[1])
        ahead = torch.arange(columns) - torch.arange(columns - rows, columns)[:, None]
        outputs.append(sdpa(*one, attn_mask=bias(ahead), **options))
    return torch.cat(outputs)


def flash(q, k, v, queries=QUERIES, keys=KEYS, **options):
    ends = offsets(queries), offsets(keys), max(queries), max(keys)
    return sa.flash_attn_varlen_func(q, k, v, *ends, **options)


@pytest.mark.parametrize("dtype", ROUNDING)
@pytest.mark.parametrize(
    ("options", "sees"),
    [
        ({}, lambda ahead: ahead == ahead),
        ({"causal": True}, lambda ahead: ahead <= 0),
        ({"causal": True, "window_size": (20, 20)}, lambda ahead: (ahead <= 0) & (ahead >= -20)),
        ({"window_size": (3, 70)}, lambda ahead: (ahead >= -3) & (ahead <= 70)),
        ({"window_size": (-1, 2), "deterministic": True}, lambda ahead: ahead <= 2),
    ],
)
def test_flash_masks(dtype, options, sees):
    q, k, v = ragged(dtype)
    found = flash(q, k, v, **options)
    assert found.dtype == dtype and found.is_contiguous()
    close(found, each_alone(q, k, v, sees), ROUNDING[dtype])


def test_flash_scale_and_alibi():
    q, k, v = ragged()
    slopes = torch.from_numpy(sa.alibi_slopes(6))
    wanted = each_alone(q, k, v, lambda ahead: -slopes[:, None, None] * ahead.abs(), scale=0.3)
    close(flash(q, k, v, softmax_scale=0.3, alibi_slopes=slopes), wanted, 3e-5)
    close(flash(q, k, v, softmax_scale=0.3, alibi_slopes=slopes.expand(6, 6)), wanted, 3e-5)


def test_flash_block_table():
    q, k, v = ragged(keys=[768] * 6)
    table = torch.randperm(18).view(6, 3).int()
    paged = [x.view(18, 256, 2, -1)[table.flatten().argsort()] for x in (k, v)]
    used = [torch.cat([x[768 * b :][:n] for b, n in enumerate(KEYS)]) for x in (k, v)]
    assert flash(q, *paged, causal=True, block_table=table).equal(flash(q, *used, causal=True))


def test_softcap_sinks_and_lse():
    q, k, v = torch.randn(3, 2, 90, 4, 16)
    sinks = torch.nn.Parameter(torch.randn(4))
    with torch.no_grad():
        found, lse = sa.attention_with_lse(q, k, v, softcap=2, sinks=sinks)
        scores = 2 * torch.tanh(torch.einsum("bqhd,bkhd->bqhk", q, k) / 4 / 2)
        scores = torch.cat([scores, sinks[:, None].expand(2, 90, 4, 1)], -1)
    close(found, torch.einsum("bqhk,bkhd->bqhd", scores.softmax(-1)[..., :-1], v))
    close(lse, scores.logsumexp(-1))
    capped = flash(q[0], k[0], v[0], [90], [90], softcap=2.0)
    close(capped, torch.einsum("qhk,khd->qhd", scores[0, ..., :-1].softmax(-1), v[0]))


def test_each_rule_of_a_mask():
    q, k, v = torch.randn(70, 2, 8), torch.randn(100, 2, 8), torch.randn(100, 2, 8)
    i, j = torch.arange(70)[:, None], torch.arange(100)
    dense, bias = torch.rand(2, 70, 100) < 0.5, torch.randn(100, 70).T
    for options, mask in [
        ({"causal": "top_left"}, j <= i),
        ({"causal": True, "offsets": 7}, j <= i + 7),
        ({"causal": True, "chunk": 16}, (j <= i + 30) & (j // 16 == (i + 30) // 16)),
        ({"causal": True, "window": 5, "sink_tokens": 2}, (j < 2) | ((j - i - 28).abs() <= 2)),
        ({"dense": dense}, dense),
        ({"dense": dense[0, 0].expand(2, 70, 100)}, dense[0, :1]),
        ({"bias": bias}, bias),
        ({"key_starts": [10], "key_lengths": [50]}, ((j >= 10) & (j < 60))[None]),
    ]:
        close(sa.attention(q, k, v, **options), sdpa(q, k, v, attn_mask=mask))
        if mask.dtype == torch.bool:
            assert (sa.export_dense(q, k, **options) == mask).all()


def test_tiles_go_to_flex_attention_and_back():
    q, k, v = torch.randn(3, 1, 256, 2, 8)
    blocks = flex.create_block_mask(lambda b, h, i, j: j <= i, 1, 1, 256, 256, "cpu", 64)
    pack = sa.Pack.from_lengths(torch.tensor([256]))
    for tiles in (
        pack.export_tiles((64, 64), causal=True),
        sa.export_tiles(q, k, block_size=(64, 64), causal=True),
    ):
        assert flex.BlockMask.from_kv_blocks(*tiles).to_dense().equal(blocks.to_dense())
        assert tiles.full_kv_num_blocks.equal(blocks.full_kv_num_blocks)
    only_diagonal = sa.Tiles(blocks.kv_num_blocks, blocks.kv_indices, block_size=(64, 64))
    ids = torch.arange(256) // 64
    close(sa.attention(q, k, v, tiles=only_diagonal), sdpa(q, k, v, attn_mask=ids == ids[:, None]))


@pytest.mark.filterwarnings("ignore:flex_attention called without", "ignore:return_lse is dep")
def test_a_neighborhood_with_additional_keys():
    q, k, v = torch.randn(3, 2, 9, 12, 2, 16)
    more = torch.randn(2, 2, 5, 2, 16)
    axes = [sa.Axis(3), sa.Axis(5, dilation=2, causal=True)]
    found = sa.attention(q, k, v, neighborhood=axes, additional_k=more[0], additional_v=more[1])
    options = {"dilation": (1, 2), "is_causal": (False, True)}
    options |= {"additional_keys": more[0], "additional_values": more[1]}
    close(found, natten.na2d(q, k, v, (3, 5), **options))


def test_fp8_with_scales_and_dropout():
    q, k, v = (x.to(torch.float8_e4m3fn) for x in torch.randn(3, 50, 2, 16))
    assert sa.attention(q, k, v).dtype == torch.bfloat16
    scales = {"q_scale": 0.5, "k_scale": torch.tensor(3.0), "v_scale": [2, 2]}
    found = sa.attention(q, k, v, output_dtype=torch.float32, **scales)
    close(found, sdpa(0.5 * q.float(), 3 * k.float(), 2 * v.float()))
    zeros, each_key = torch.zeros(64, 1, 64), torch.eye(64)[:, None]
    weights = sa.attention(zeros, zeros, each_key, dropout=sa.Dropout(0.5, seed=3))
    assert weights.unique().tolist() == [0, 2 / 64] and 0.45 < (weights == 0).float().mean() < 0.55


def test_merge():
    q, k, v = torch.randn(3, 100, 2, 8)
    parts = [sa.attention_with_lse(q, *own) for own in zip(k.split(30), v.split(30), strict=True)]
    output, lse = sa.merge(parts)
    close(output, sdpa(q, k, v))
    close(lse, sa.attention_with_lse(q, k, v)[1])
    assert sa.merge(parts, torch.bfloat16)[0].equal(output.bfloat16())
    assert np.array_equal(sa.merge([(a.numpy(), b.numpy()) for a, b in parts])[0], output.numpy())


def test_a_pack():
    mask = torch.tensor([[0, 1, 1, 2], [1, 0, 0, 0]])
    pack = sa.Pack.from_attention_mask(mask)
    assert (pack.shape, pack.tokens, pack.longest) == ((2, 4), 4, 2)
    assert pack.cu_seqlens.equal(offsets([2, 1, 1])) and pack.lengths.tolist() == [2, 1, 1]
    assert pack.indices.tolist() == [1, 2, 3, 4] and pack.boundaries.tolist() == [1, 2, 3]
    ids = torch.arange(1, 9).view(2, 4)
    assert pack.unpad(ids).tolist() == [2, 3, 4, 5]
    assert pack.pad(pack.unpad(ids)).equal(ids * (mask > 0))
    assert np.array_equal(pack.pad(pack.unpad(ids.numpy())), ids * (mask > 0))
    same = (mask[:, :, None] == mask[:, None]) & (mask[:, None] > 0)
    assert pack.export_dense(causal=True)[:, 0].equal(same.tril())
    assert pack.export_dense(torch.bfloat16)[:, 0].equal(same.bfloat16().log())
    for other in (
        sa.Pack.from_position_ids(pack.position_ids),
        sa.Pack.from_document_ids(pack.document_ids.numpy()),
        sa.Pack.from_cu_seqlens([0, 2, 3, 4]),
        sa.Pack.from_attention_mask([[True, True, False], [True], [True]]),
    ):
        assert other.lengths.tolist() == [2, 1, 1]
    for call, kind, text in [
        (lambda: pack.check_context(1), ValueError, "context"),
        (lambda: pack.unpad(ids.T), ValueError, "padded has the shape"),
        (lambda: pack.pad(ids), ValueError, "packed has the shape"),
        (lambda: pack.export_dense(scale=1), TypeError, "scale is not a rule"),
        (lambda: sa.Pack.from_lengths([1.5]), TypeError, "lengths"),
        (lambda: sa.Pack.from_lengths([-1]), ValueError, "lengths holds -1"),
    ]:
        with pytest.raises(kind, match=text):
            call()


def test_explain_and_the_cache_of_plans():
    q = torch.randn(16, 2, 8).half()
    found = sa.explain(q, q, q, cu_seqlens_q=[0, 5, 8, 16], causal=True, window=4)
    assert (found.kernel, found.visible_cells, found.padded_cells) == ("cpu-plain", 46, 192)
    assert "sm_75 is below sm_80" in sa.explain(q, q, q, gpu=75).refusals["cuda-plain"]
    sa.clear_cache()
    for _ in range(3):
        sa.attention(q, q, q)
    assert sa.cache_stats()[:2] == (2, 1)


@pytest.mark.parametrize("seed", range(12))
def test_packing_and_threads_change_no_bit(seed):
    draws = random.Random(seed)
    lengths = [draws.choice([0, 1, 7, 64, 193, draws.randrange(700)]) for _ in range(6)]
    q, k, v = ragged(draws.choice(list(ROUNDING)), lengths, lengths)
    options = {"causal": seed % 3 > 0, "left": draws.choice([None, 90]), "softcap": seed % 2}
    packed = sa.attention_with_lse(q, k, v, cu_seqlens_q=offsets(lengths), threads=3, **options)
    for *own, output, lse in zip(*(x.split(lengths) for x in (q, k, v, *packed)), strict=True):
        alone = sa.attention_with_lse(*own, threads=1, **options)
        assert alone[0].equal(output) and alone[1].equal(lse)


@pytest.mark.parametrize("seed", range(30))
def test_any_view_gives_the_bits_of_its_copy(seed):
    draws = random.Random(seed)
    shape = [draws.randint(1, 5) for _ in range(draws.randint(3, 5))]

    def view():
        order = draws.sample(range(len(shape)), len(shape))
        if draws.random() < 0.7:
            order.sort(key=lambda axis: axis == len(shape) - 1)
        stored = torch.randn([2 * shape[axis] + 1 for axis in order]).permute(*np.argsort(order))
        part = stored[tuple(slice(1, None, draws.choice([1, 1, 2])) for _ in shape)]
        return part[tuple(slice(draws.choice([n, n, 1])) for n in shape)].expand(shape)

    views = [view() for _ in range(3)]
    wanted = sa.attention(*(x.contiguous() for x in views))
    assert sa.attention(*views).equal(wanted)
    assert np.array_equal(sa.attention(*(x.numpy() for x in views)), wanted)
    backwards = [x.flip(0).numpy()[::-1] for x in views]
    assert np.array_equal(sa.attention(*backwards), wanted)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_numpy_gives_the_bits_of_pytorch(dtype):
    q, k, v = ragged(getattr(torch, np.dtype(dtype).name))
    arrays = [x.float().numpy().astype(dtype) for x in (q, k, v)]
    arrays[0].flags.writeable = False
    found = flash(*arrays, causal=True)
    assert found.dtype == dtype
    assert np.array_equal(found.astype(np.float32), flash(q, k, v, causal=True).float())


def test_any_library_with_dlpack():
    class Foreign:
        def __init__(self, tensor):
            self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    q, k, v = torch.randn(3, 9, 2, 4)
    assert np.array_equal(sa.attention(*map(Foreign, (q, k, v))), sa.attention(q, k, v))


def test_results_go_into_the_callers_memory():
    q, k, v = torch.randn(3, 9, 2, 4)
    out, lse = torch.empty(9, 2, 4), np.empty((9, 2), np.float32)
    given = sa.attention_with_lse(q, k, v, out=out, lse=lse)
    wanted = sa.attention_with_lse(q, k, v)
    assert given[0] is out and out.equal(wanted[0]) and np.array_equal(lse, wanted[1])


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
@pytest.mark.parametrize("name", ["q", "k", "v", "bias", "sinks", "scale", "out"])
def test_a_tensor_that_needs_a_gradient_is_refused(name):
    given = dict(zip(["q", "k", "v", "out"], [*torch.randn(4, 9, 2, 4)], strict=True))
    given |= {"bias": torch.randn(9, 9), "sinks": torch.randn(2), "scale": torch.tensor(1.0)}
    wanted = sa.attention(**given).clone()
    given[name] = given[name].clone().requires_grad_()
    with pytest.raises(RuntimeError, match=f"^{name} needs a gradient.*inference only"):
        sa.attention(**given)
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            assert sa.attention(**given).equal(wanted)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(RuntimeError, match="gradient"):
        plain = given[name].detach()
        sa.attention(**given | {name: torch.autograd.forward_ad.make_dual(plain, plain)})


X = torch.zeros(8, 2, 4)
READ_ONLY = np.broadcast_to(np.zeros((8, 2, 4), np.float32), (8, 2, 4))


@pytest.mark.parametrize(
    ("given", "kind", "text"),
    [
        ({"q": [[1.0]]}, TypeError, "q must be a tensor, not list"),
        ({"k": None}, ValueError, "k is missing"),
        ({"q": X.double()}, TypeError, "q is float64"),
        ({"k": X.numpy().astype(">f4")}, TypeError, "k is >f4"),
        ({"v": X.half()}, ValueError, "v is f16, and q is f32"),
        ({"q": X[0]}, ValueError, "q has the shape"),
        ({"q": X[0, 0, 0]}, ValueError, "q has the shape"),
        ({"k": X.to("meta")}, ValueError, "k must be a dense tensor on the CPU"),
        ({"k": X.to_sparse()}, ValueError, "k must be a dense tensor"),
        ({"cu_seqlens_q": [0, 9]}, ValueError, "cu_seqlens_q ends at 9"),
        ({"cu_seqlens_q": []}, ValueError, "cu_seqlens_q is empty"),
        ({"cu_seqlens_q": [0, 2**32 + 8]}, TypeError, "cu_seqlens_q must be .* 32 bits"),
        ({"cu_seqlens_q": torch.tensor([0, 7.5])}, TypeError, "cu_seqlens_q must be"),
        ({"page_table": [[0], [1, 2]]}, ValueError, "page_table has rows of different"),
        ({"page_table": [[2]], "page_size": 4, "key_lengths": [1]}, ValueError, "page_table"),
        ({"causal": "up"}, ValueError, "causal must be"),
        ({"window": 1.5}, TypeError, "window must be an integer"),
        ({"scale": math.nan}, ValueError, "scale must be finite"),
        ({"sinks": "none"}, TypeError, "sinks must be numbers"),
        ({"dense": torch.zeros(8, 8)}, ValueError, "dense is f32"),
        ({"bias": torch.zeros(7, 8)}, ValueError, "bias has the shape"),
        ({"tiles": [1]}, TypeError, "tiles must be a Tiles"),
        ({"neighborhood": [3]}, TypeError, "neighborhood must be a list of Axis"),
        ({"dropout": 0.1}, TypeError, "dropout must be a Dropout"),
        ({"output_dtype": torch.int8}, TypeError, "output_dtype is int8"),
        ({"is_causal": True}, TypeError, "is_causal is not an argument"),
        ({"threads": 0}, ValueError, "threads must be from 1"),
        ({"stream": 0}, ValueError, "stream is for a GPU"),
        ({"kernel": "cpu-plain", "softcap": 1}, NotImplementedError, "cannot do softcap"),
        ({"out": X}, ValueError, "output overlaps an input"),
        ({"out": torch.zeros(8, 2, 5)}, ValueError, "output has the shape"),
        ({"out": torch.zeros(2, 8, 4).transpose(0, 1)}, ValueError, "must be dense"),
        ({"out": READ_ONLY}, TypeError, "out cannot be written"),
    ],
)
def test_bad_arguments_are_named(given, kind, text):
    with pytest.raises(kind, match=text):
        sa.attention(**{"q": X, "k": X, "v": X} | given)


@pytest.mark.parametrize(
    ("given", "kind"),
    [
        ({"dropout_p": 0.1}, NotImplementedError),
        ({"return_attn_probs": True}, NotImplementedError),
        ({"max_seqlen_q": 4}, ValueError),
        ({"max_seqlen_k": 4}, ValueError),
        ({"cu_seqlens_k": None}, TypeError),
        ({"q": X[None]}, ValueError),
    ],
)
def test_flash_refuses_by_name(given, kind):
    right = {"q": X, "k": X, "v": X, "cu_seqlens_q": [0, 3, 8], "cu_seqlens_k": [0, 3, 8]}
    with pytest.raises(kind, match=f"^{next(iter(given))} "):
        sa.flash_attn_varlen_func(**right | {"max_seqlen_q": 5, "max_seqlen_k": 5} | given)
