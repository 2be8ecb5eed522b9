"""attn_implementation="sardine", held to transformers' eager attention on small random models."""

import copy
import itertools

import pytest
import torch
import transformers
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

from attention_package import sa

sa.register_with_transformers()

SIZES = {"vocab_size": 99, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SIZES |= {"initializer_range": 0.2}
GROUPED = {"num_key_value_heads": 2, "head_dim": 8}
EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 2}
LATENT = {"kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 4, "qk_nope_head_dim": 8}
DECODERS = {
    "llama": GROUPED,
    "gpt2": {},
    "mistral": GROUPED | {"sliding_window": 5},
    "gemma2": GROUPED | {"sliding_window": 5, "attn_logit_softcapping": 0.1},
    "gpt_oss": GROUPED | EXPERTS | {"sliding_window": 5},
    "deepseek_v3": LATENT | {"v_head_dim": 6, "num_key_value_heads": 4},
    "llama4_text": GROUPED | EXPERTS | {"attention_chunk_size": 6, "intermediate_size_mlp": 48},
}
ENCODERS = {
    "bert": {},
    "modernbert": {"local_attention": 8, "cls_token_id": 1, "sep_token_id": 2},
}
LENGTHS = [19, 1, 70, 8]


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def pair(kind, auto=AutoModel, **settings):
    """Two models with the same weights: ours, and one with eager attention."""
    config = AutoConfig.for_model(kind, **SIZES | (DECODERS | ENCODERS).get(kind, {}) | settings)
    ours, eager = (
        auto.from_config(copy.deepcopy(config), attn_implementation=name).eval()
        for name in ("sardine", "eager")
    )
    ours.load_state_dict(eager.state_dict())
    return ours, eager


@pytest.fixture
def calls(monkeypatch):
    """What the operator is given, and what it gives."""
    made = []

    def spy(*tensors, **options):
        made.append((tensors, options, sa.attention(*tensors, **options)))
        return made[-1][2]

    monkeypatch.setattr("sardine_attention._transformers.attention", spy)
    return made


def has_no_matrix(calls):
    return calls and all(own.get("dense") is own.get("bias") is None for _, own, _ in calls)


def close(found, wanted):
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=0)


def texts():
    return [torch.randint(3, 99, (length,)) for length in LENGTHS]


def flattened(rows, **options):
    collator = transformers.DataCollatorWithFlattening(**options)
    batch = collator([{"input_ids": row.tolist()} for row in rows])
    return {name: value for name, value in batch.items() if name != "labels"}


def padded(rows, side):
    ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_side=side)
    return {"input_ids": ids, "attention_mask": (ids > 0).long()}


@pytest.mark.parametrize("kind", DECODERS | ENCODERS)
def test_a_pack_gives_what_each_text_does_alone(kind, calls):
    ours, eager = pair(kind)
    rows = texts()
    wanted = torch.cat([eager(row[None]).last_hidden_state for row in rows], 1)
    inputs = flattened(rows)
    ways = [
        flattened(rows, return_flash_attn_kwargs=True),
        inputs | {"use_cache": False},
        inputs,
        inputs | {"attention_mask": torch.ones_like(inputs["input_ids"])},
    ]
    # These give position ids to no attention, and the first to no mask either.
    for way in ways[: {"modernbert": 1, "llama4_text": 2}.get(kind)]:
        close(ours(**way).last_hidden_state, wanted)
    assert has_no_matrix(calls)


def test_each_row_of_a_batch_may_be_a_pack():
    ours, eager = pair("mistral")
    rows = texts()
    both = [flattened(rows), flattened(rows[::-1])]
    batch = {name: torch.cat([one[name] for one in both]) for name in both[0]}
    close(ours(**batch).last_hidden_state, eager(**batch, use_cache=False).last_hidden_state)


@pytest.mark.parametrize("kind", DECODERS | ENCODERS)
def test_padded_batches(kind, calls):
    ours, eager = pair(kind)
    with_holes = padded(texts(), "right")
    with_holes["attention_mask"][:, 3:6] = 0
    for inputs in padded(texts(), "left"), padded(texts(), "right"), with_holes:
        assert not calls or has_no_matrix(calls)
        real = inputs["attention_mask"].bool()
        close(ours(**inputs).last_hidden_state[real], eager(**inputs).last_hidden_state[real])


def test_neither_packing_nor_padding_changes_a_bit_of_attention(calls):
    ours, _ = pair("gemma2")
    rows = texts()
    ends = list(itertools.accumulate(LENGTHS, initial=0))
    for inputs, places in [
        (flattened(rows), [(0, slice(*pair)) for pair in itertools.pairwise(ends)]),
        (padded(rows, "left"), [(b, slice(-n, None)) for b, n in enumerate(LENGTHS)]),
    ]:
        calls.clear()
        ours(**inputs)
        for (tensors, options, output), place in itertools.product(calls, places):
            rules = {name: options[name] for name in ("causal", "left", "scale", "softcap")}
            assert sa.attention(*(x[place] for x in tensors), **rules).equal(output[place])


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("kind", DECODERS)
def test_generate(kind, cache):
    options = {"max_new_tokens": 8, "min_new_tokens": 8, "cache_implementation": cache}
    options |= {"output_logits": True, "return_dict_in_generate": True, "do_sample": False}
    for inputs in padded(texts(), "left"), padded(texts()[3:], "left"):
        found, wanted = (m.generate(**inputs, **options) for m in pair(kind, AutoModelForCausalLM))
        close(found.logits, wanted.logits)


def test_cross_attention_and_a_position_bias():
    inputs = padded(texts(), "right") | {"decoder_input_ids": torch.randint(3, 99, (4, 70))}
    bart = {"encoder_layers": 1, "decoder_layers": 1, "decoder_attention_heads": 4}
    for ours, eager in pair("t5", d_kv=8, d_ff=16), pair("bart", **bart):
        close(ours(**inputs).last_hidden_state, eager(**inputs).last_hidden_state)


def test_a_callers_own_matrix():
    ours, eager = pair("llama")
    ids, visible = (
        torch.randint(3, 99, (2, 30)),
        (torch.rand(2, 1, 30, 30) < 0.5) | torch.eye(30).bool(),
    )
    additive = torch.where(visible, 0, torch.finfo().min)
    wanted = eager(ids, attention_mask=additive).last_hidden_state
    for mask in visible, additive:
        close(ours(ids, attention_mask=mask).last_hidden_state, wanted)


@pytest.mark.parametrize("kind", ["bloom", "doge"])
def test_a_model_that_computes_with_its_mask(kind):
    ours, eager = pair(kind)
    inputs = padded(texts(), "right")
    real = inputs["attention_mask"].bool()
    close(ours(**inputs).last_hidden_state[real], eager(**inputs).last_hidden_state[real])


def test_bfloat16_and_autocast(calls):
    ours, eager = pair("llama", initializer_range=0.02)
    inputs = flattened(texts())
    wanted = eager(**inputs, use_cache=False).last_hidden_state
    with torch.autocast("cpu", torch.bfloat16):
        outputs = [ours(**inputs).last_hidden_state]
    outputs.append(ours.bfloat16()(**inputs).last_hidden_state)
    assert {output.dtype for *_, output in calls} == {torch.bfloat16}
    for output in outputs:
        assert torch.cosine_similarity(output.float(), wanted, dim=-1).min() > 0.9999


def test_torch_compile(calls):
    ours, _ = pair("llama", num_hidden_layers=1)
    inputs = flattened(texts())
    compiled = torch.compile(ours, backend="eager")
    assert compiled(**inputs).last_hidden_state.equal(ours(**inputs).last_hidden_state)
    assert has_no_matrix(calls)


def test_what_it_cannot_do_is_refused_by_name():
    ours, _ = pair("llama", attention_dropout=0.1)
    inputs = flattened(texts(), return_flash_attn_kwargs=True)
    with pytest.raises(NotImplementedError, match="output_attentions"):
        ours(**inputs, output_attentions=True)
    with pytest.raises(ValueError, match="cu_seq_lens_k must be given"):
        ours(**inputs | {"cu_seq_lens_k": None})
    with pytest.raises(ValueError, match="ends at 196"):
        ours(**inputs | {"cu_seq_lens_q": 2 * inputs["cu_seq_lens_q"]})
    with torch.enable_grad(), pytest.raises(RuntimeError, match="q needs a gradient"):
        ours(**inputs)
    with pytest.raises(NotImplementedError, match="dropout"):
        ours.train()(**inputs)
