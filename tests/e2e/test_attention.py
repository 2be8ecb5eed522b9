"""Attend and Explain over gRPC, held to PyTorch, transformers and NATTEN."""

import math

import natten
import pytest
import torch
from torch.nn.attention import flex_attention as flex
from torch.nn.functional import scaled_dot_product_attention
from transformers.models.bloom.modeling_bloom import build_alibi_tensor

from attention_calls import CAUSAL, attend, attend_request, explain, from_message, offsets, pack
from server import PATIENCE

pytestmark = pytest.mark.filterwarnings(
    "ignore:flex_attention called without torch.compile", "ignore:return_lse is deprecated"
)

QUERIES = [5, 0, 200, 1, 65, 70]
KEYS = [9, 3, 200, 700, 64, 0]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def close(found, wanted, tolerance=1e-5):
    torch.testing.assert_close(found, wanted, atol=tolerance, rtol=0)


def sdpa(q, k, v, **options):
    """In our layout, [..., tokens, heads, size]."""
    q, k, v = (x.transpose(-2, -3) for x in (q, k, v))
    return scaled_dot_product_attention(q, k, v, enable_gqa=True, **options).transpose(-2, -3)


def ragged(size=64, value_size=64):
    q = torch.randn(sum(QUERIES), 6, size)
    k, v = torch.randn(sum(KEYS), 2, size), torch.randn(sum(KEYS), 2, value_size)
    return (q, k, v), {"cu_seqlens_q": offsets(QUERIES), "cu_seqlens_k": offsets(KEYS)}


def each_sequence(operands, options):
    """`options` gives those of sdpa, from the top-left positions i and j and the shift to p."""
    q, k, v = operands
    outputs = []
    for q_b, k_b, v_b in zip(q.split(QUERIES), k.split(KEYS), v.split(KEYS), strict=True):
        i, j = torch.arange(len(q_b))[:, None], torch.arange(len(k_b))
        outputs.append(sdpa(q_b, k_b, v_b, **options(i, j, len(k_b) - len(q_b))))
    return torch.cat(outputs)


@pytest.mark.parametrize(
    ("mask", "rule"),
    [
        ({}, lambda i, j, s: j + i >= 0),
        ({"causal": "CAUSAL_TOP_LEFT"}, lambda i, j, s: j <= i),
        (CAUSAL, lambda i, j, s: j <= i + s),
        ({"causal": "CAUSAL_OFFSETS", "offsets": [-2]}, lambda i, j, s: j <= i - 2),
        (CAUSAL | {"left": 3}, lambda i, j, s: (j <= i + s) & (j >= i + s - 3)),
        ({"left": 70, "right": 2}, lambda i, j, s: (j <= i + s + 2) & (j >= i + s - 70)),
        (CAUSAL | {"chunk": 48}, lambda i, j, s: (j <= i + s) & (j // 48 == (i + s) // 48)),
        (
            CAUSAL | {"window": 16, "sink_tokens": 4},
            lambda i, j, s: (j <= i + s) & ((j > i + s - 16) | (j < 4)),
        ),
    ],
)
def test_masks_match_sdpa(no_model, mask, rule):
    operands, layout = ragged(value_size=40)
    wanted = each_sequence(operands, lambda *at: {"attn_mask": rule(*at)})
    close(attend(no_model, *operands, **layout, mask=mask)[0], wanted)


def test_a_batch_with_a_bias_or_a_dense_mask_matches_sdpa(no_model):
    q, k, v = torch.randn(2, 70, 4, 32), torch.randn(2, 90, 2, 32), torch.randn(2, 90, 2, 32)
    wanted = sdpa(q, k, v, is_causal=True, scale=0.3)
    close(attend(no_model, q, k, v, mask={"causal": "CAUSAL_TOP_LEFT"}, scale=0.3)[0], wanted)
    for shape in ([70, 90], [4, 70, 90], [2, 1, 1, 90], [2, 4, 70, 90]):
        bias = torch.randn(shape)
        close(attend(no_model, q, k, v, bias=bias)[0], sdpa(q, k, v, attn_mask=bias))
        dense = bias > 0
        close(attend(no_model, q, k, v, mask={"dense": dense})[0], sdpa(q, k, v, attn_mask=dense))


def test_padded_gappy_and_paged_keys_give_the_bits_of_packed_ones(no_model):
    (q, k, v), layout = ragged()
    wanted = attend(no_model, q, k, v, **layout, mask=CAUSAL)[0]
    slots = torch.full((2, len(KEYS), 704, 2, 64), torch.nan)
    for b, part in enumerate(torch.stack([k, v]).split(KEYS, dim=1)):
        slots[:, b, : KEYS[b]] = part
    order = torch.randperm(len(KEYS) * 704 // 16)
    pages = slots.reshape(2, -1, 16, 2, 64)[:, order]
    for stored, fields in (
        (slots, {}),
        (slots.flatten(1, 2), {"key_starts": range(0, len(KEYS) * 704, 704)}),
        (pages, {"page_table": order.argsort().tolist(), "page_size": 16}),
    ):
        fields |= {"cu_seqlens_q": layout["cu_seqlens_q"], "key_lengths": KEYS, "mask": CAUSAL}
        assert torch.equal(attend(no_model, q, *stored, **fields)[0], wanted)


def test_softcap_alibi_and_lse_match_flex_attention(no_model):
    q, k, v = torch.randn(3, 2, 100, 6, 32)
    slopes = build_alibi_tensor(torch.ones(1, 2), 6, torch.float32)[:, 0, 1]

    def change(score, b, h, i, j):
        return 3 * torch.tanh(score / 3) - slopes[h] * (i - j).abs()

    wanted, aux = flex.flex_attention(
        *(x.transpose(1, 2) for x in (q, k, v)), change, return_aux=flex.AuxRequest(lse=True)
    )
    for alibi in ({"alibi": True}, {"alibi_slopes": slopes}):
        output, lse = attend(no_model, q, k, v, softcap=3, **alibi)
        close(output, wanted.transpose(1, 2))
        close(lse, aux.lse.transpose(1, 2))


def test_a_sink_is_a_key_with_no_value(no_model):
    q, k, v = torch.randn(3, 50, 4, 16)
    sinks = 3 * torch.randn(4)
    bias = torch.cat([torch.zeros(4, 1, 50), sinks[:, None, None]], dim=2)
    k_more, v_more = (torch.cat([x, torch.zeros(1, 4, 16)]) for x in (k, v))
    close(attend(no_model, q, k, v, sinks=sinks)[0], sdpa(q, k_more, v_more, attn_mask=bias))


def test_parts_merge_to_the_whole(no_model):
    q, k, v = torch.randn(3, 50, 4, 16)
    parts = [
        no_model.attention.Attend(attend_request(q, k[keys], v[keys]), timeout=PATIENCE)
        for keys in (slice(20), slice(0), slice(20, 50))
    ]
    scores = torch.einsum("ihd,jhd->ihj", q, k) / 4
    for output, lse in (
        attend(no_model, merge_with=parts),
        attend(no_model, q, k[:20], v[:20], merge_with=parts[1:]),
    ):
        close(output, sdpa(q, k, v))
        close(lse, scores.logsumexp(-1))


def test_dropout_is_repeatable_and_unbiased(no_model):
    q, k, v = torch.randn(3, 1, 20, 1, 8).expand(3, 4000, 20, 1, 8)
    dropout = {"rate": 0.3, "seed": 7}
    output = attend(no_model, q, k, v, dropout=dropout)[0]
    assert torch.equal(output, attend(no_model, q, k, v, dropout=dropout)[0])
    assert (output.std(0) > 0.05).all()
    error = output.mean(0) - sdpa(q[0], k[0], v[0])
    assert (error.abs() < 4.5 * output.std(0) / math.sqrt(4000)).all()


@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2]
)
def test_narrow_types_are_read_exactly_and_rounded_once(no_model, dtype):
    q, k, v = (4 * torch.randn(3, 70, 2, 24)).to(dtype)
    scales = {"q_scale": torch.tensor(0.25), "k_scale": torch.tensor([0.5, 0.1])}
    scales["v_scale"] = torch.tensor([[0.2, 0.3]])
    wide = [x.float() * s.reshape(-1, 1) for x, s in zip((q, k, v), scales.values(), strict=True)]
    exact = attend(no_model, q, k, v, **scales, output_dtype="DTYPE_F32")[0]
    close(exact, sdpa(*wide))
    narrow = dtype if dtype.itemsize == 2 else torch.bfloat16
    close(attend(no_model, q, k, v, **scales)[0], exact.to(narrow), 0)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_every_fp8_code_has_pytorchs_value(no_model, dtype):
    codes = torch.arange(256, dtype=torch.uint8).view(dtype).reshape(1, 1, 256)
    zero = torch.zeros(1, 1, 1).to(dtype)
    output = attend(no_model, zero, zero, codes, output_dtype="DTYPE_F32")[0]
    torch.testing.assert_close(output, codes.float(), atol=0, rtol=0, equal_nan=True)


IDS = torch.tensor([[1] * 150 + [2] * 3 + [0] * 7 + [3] * 140, [0] * 40 + [1] * 260])


def same_document(b, h, i, j):
    return (IDS[b, i] == IDS[b, j]) & (IDS[b, i] != 0) & (j <= i)


def test_an_integer_coded_mask_is_unpadded_exported_and_padded_back(no_model):
    call = {"pack": pack(IDS.tolist(), "FORM_ID_MASK"), "mask": CAUSAL}
    dense = flex.create_mask(same_document, 2, 1, 300, 300, "cpu")
    q, k, v = torch.randn(3, 2, 300, 2, 16)
    close(attend(no_model, q, k, v, **call)[0], sdpa(q, k, v, attn_mask=dense))
    reply = explain(no_model, call, dense="DTYPE_BOOL")
    assert torch.equal(from_message(reply.dense), dense)
    assert reply.pack.indices == IDS.flatten().nonzero().flatten().tolist()
    assert (reply.pack.cu_seqlens, reply.pack.longest) == ([0, 150, 153, 293, 553], 260)
    assert reply.pack.boundaries == [149, 152, 292, 552]
    additive = from_message(explain(no_model, call, dense="DTYPE_BF16").dense)
    assert torch.equal(additive, torch.where(dense, 0, -torch.inf).bfloat16())


@pytest.mark.parametrize(
    ("form", "row"),
    [
        ("FORM_LENGTHS", [2, 3]),
        ("FORM_CU_SEQLENS", [0, 2, 5]),
        ("FORM_DOCUMENT_IDS", [0, 0, 1, 1, 1]),
        ("FORM_POSITION_IDS", [4, 5, 0, 1, 2]),
    ],
)
def test_each_form_describes_a_pack(no_model, form, row):
    found = explain(no_model, {"pack": pack([row], form)}).pack
    assert found.lengths == [2, 3]
    assert (found.document_ids, found.position_ids) == ([0, 0, 1, 1, 1], [0, 1, 0, 1, 2])


def test_a_pack_that_was_cut_short_has_no_boundary_past_its_end(no_model):
    call = {"pack": pack([[3, 2, 1]])}
    assert explain(no_model, call, boundaries_before=5).pack.boundaries == [2, 4]


LISTS = ("kv_num_blocks", "kv_indices", "full_kv_num_blocks", "full_kv_indices")


@pytest.mark.parametrize("tile", [(128, 128), (16, 32), (7, 3)])
@pytest.mark.parametrize("window", [0, 100])
def test_tile_lists_equal_create_block_masks_and_can_be_sent_back(no_model, tile, window):
    def sees(b, h, i, j):
        return same_document(b, h, i, j) & (i - j < (window or 300))

    wanted = flex.create_block_mask(sees, 2, None, 300, 300, "cpu", BLOCK_SIZE=tile)
    call = {"pack": pack(IDS.tolist(), "FORM_ID_MASK"), "mask": CAUSAL | {"window": window}}
    found = explain(no_model, call, tiles={"queries": tile[0], "keys": tile[1]}).tiles
    assert tuple(found.shape) == wanted.kv_indices.shape
    for name in LISTS:
        assert getattr(found, name) == getattr(wanted, name).flatten().tolist(), name

    q, k, v = torch.randn(3, 2, 300, 2, 16)
    dense = flex.create_mask(sees, 2, 1, 300, 300, "cpu")
    output = attend(no_model, q, k, v, mask={"tiles": found, "dense": dense})[0]
    close(output, sdpa(q, k, v, attn_mask=dense))
    whole_tiles = wanted.to_dense().repeat_interleave(tile[0], 2).repeat_interleave(tile[1], 3)
    # With no full list and no other rule, the listed tiles are visible whole.
    listed = wanted.to_dense()
    found.kv_num_blocks[:] = listed.sum(-1).flatten().tolist()
    found.kv_indices[:] = listed.argsort(dim=-1, descending=True).flatten().tolist()
    del found.full_kv_num_blocks[:], found.full_kv_indices[:]
    output = attend(no_model, q, k, v, mask={"tiles": found})[0]
    close(output, sdpa(q, k, v, attn_mask=whole_tiles[..., :300, :300].bool()))


@pytest.mark.parametrize(
    ("grid", "kernel", "stride", "dilation", "causal", "additional"),
    [
        ([150], [8], [3], [4], [False], 0),
        ([150], [33], [5], [2], [True], 3),
        ([14, 19], [7, 7], [1, 1], [1, 1], [False, False], 70),
        ([14, 19], [4, 5], [2, 5], [3, 2], [True, False], 0),
        ([5, 9, 10], [3, 4, 3], [1, 2, 3], [1, 2, 3], [True, False, False], 2),
    ],
)
def test_neighborhoods_match_natten(no_model, grid, kernel, stride, dilation, causal, additional):
    q, k, v = torch.randn(3, 2, *grid, 2, 16)
    more_k, more_v = torch.randn(2, 2, additional, 2, 16) if additional else (None, None)
    wanted = getattr(natten, f"na{len(grid)}d")(
        *(q, k, v),
        *map(tuple, (kernel, stride, dilation, causal)),
        additional_keys=more_k,
        additional_values=more_v,
    )
    names = ("kernel", "stride", "dilation", "causal")
    axes = zip(kernel, stride, dilation, causal, strict=True)
    mask = {"neighborhood": [dict(zip(names, axis, strict=True)) for axis in axes]}
    close(attend(no_model, q, k, v, mask=mask, additional_k=more_k, additional_v=more_v)[0], wanted)
