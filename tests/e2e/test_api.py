"""The RPCs, and what they do with bad input."""

import json
import math
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from safetensors.torch import load_file, save_file

import checkpoints
from paths import SARDINE
from server import PATIENCE, Server, eventually, pb, request, run

CONTEXT = 64
SAMPLED = {"temperature": 1.5, "seed": 7}


@pytest.fixture(scope="module")
def small(tiny_model):
    with Server(tiny_model, "--max-model-len", CONTEXT, "--served-model-name", "small") as server:
        yield server


def failure(call):
    with pytest.raises(grpc.RpcError) as caught:
        call()
    return caught.value.code(), caught.value.details()


def test_a_stream_joins_to_the_unary_reply(tiny):
    fields = {"sampling": SAMPLED, "logprobs": 3, "n": 3, "stopping": {"stop": ["w1", "é"]}}
    whole = tiny.generate("Morning", 60, **fields)
    deltas = list(tiny.stream("Morning", 60, **fields))
    joined = [pb.Choice(index=index) for index in range(3)]
    for part in (choice for delta in deltas for choice in delta.choices):
        assert not joined[part.index].finish_reason
        part.text = joined[part.index].text + part.text
        joined[part.index].MergeFrom(part)
    assert joined == list(whole.choices)
    assert [delta.HasField("usage") for delta in deltas] == [False] * (len(deltas) - 1) + [True]
    assert deltas[-1].usage == whole.usage
    assert whole.usage.prompt_tokens == 7
    assert whole.usage.completion_tokens == sum(len(choice.token_ids) for choice in joined)
    assert len({choice.text for choice in joined}) == 3
    timings = whole.timings
    assert 0 < timings.queue_seconds < timings.first_token_seconds <= timings.total_seconds


def test_the_seed_in_a_reply_repeats_it(tiny):
    first, second = (tiny.generate("a", 30, sampling={}) for _ in range(2))
    assert first.choices != second.choices
    assert tiny.generate("a", 30, sampling={"seed": first.seed}).choices == first.choices


def test_each_sampling_field_reaches_the_sampler(tiny):
    def tokens(**sampling):
        return list(tiny.generate("abc", 40, sampling=sampling).choices[0].token_ids)

    greedy = tokens(temperature=0)
    assert tokens(**SAMPLED) != greedy
    for only_the_best in ({"top_k": 1}, {"top_p": 0}, {"min_p": 1}):
        assert tokens(**SAMPLED, **only_the_best) == greedy
    assert tokens(**SAMPLED, top_k=1000, top_p=1) == tokens(**SAMPLED)
    assert tokens(**SAMPLED, logit_bias={"9": 100}) == [9] * 40
    penalties = ("repetition_penalty", "frequency_penalty", "presence_penalty")
    penalized = [tokens(temperature=0, logit_bias={"9": 5}, **{name: 1.2}) for name in penalties]
    assert len({tuple(output) for output in penalized}) == 3


def test_logprobs_hold_the_raw_bytes_of_a_broken_character(tiny):
    lead = tiny.stub.Tokenize(pb.TokenizeRequest(text="\N{FOX FACE}")).token_ids[0]
    sampling = {"temperature": 0, "logit_bias": {str(lead): 100}}
    choice = tiny.generate("a", 1, logprobs=0, sampling=sampling).choices[0]
    assert choice.text == "\N{REPLACEMENT CHARACTER}"
    assert (choice.logprobs[0].token_bytes, len(choice.logprobs[0].top)) == (b"\xf0", 0)
    assert choice.logprobs[0].logprob < -1  # The model's own, before the bias.


def test_many_clients_stream_at_once_and_get_their_solo_answers(tiny):
    def ask(client):
        sampling = {"seed": client}
        deltas = tiny.stream([client] * (1 + client % 40), 50, sampling=sampling)
        return [token for delta in deltas for token in delta.choices[0].token_ids]

    before = tiny.load().packing
    with ThreadPoolExecutor(200) as pool:
        together = list(pool.map(ask, range(200)))
    after = tiny.load().packing
    assert after.sequences - before.sequences > after.steps - before.steps
    assert together == [ask(client) for client in range(200)]


def test_the_caches_count_and_clear(tiny_model):
    with Server(tiny_model, "--mask-cache-size", 2) as server:
        prompt = list(range(40))
        replies = [server.generate(prompt) for _ in range(3)]
        assert [reply.usage.cached_tokens for reply in replies] == [0, 32, 32]
        assert replies[0].choices == replies[1].choices
        load = server.load()
        assert (load.prefix_cache.queried_tokens, load.prefix_cache.hit_tokens) == (120, 64)
        assert (load.kv_cache.used_pages, load.kv_cache.cached_pages) == (0, 2)

        before = load.mask_cache
        for other in ([5] * 20, [6] * 20, [7] * 21):
            server.generate(other)
        masks = server.load().mask_cache
        assert (masks.hits - before.hits, masks.misses - before.misses) == (1, 2)
        assert (masks.evictions, masks.entries) == (masks.misses - 2, 2)

        server.stub.ClearCaches(pb.ClearCachesRequest())
        load = server.load()
        assert load.kv_cache.cached_pages == load.mask_cache.entries == 0
        assert server.generate(prompt).usage.cached_tokens == 0


def test_model_info_health_and_reflection(small):
    info = small.stub.GetModelInfo(pb.GetModelInfoRequest())
    assert (info.name, info.model_type, info.max_model_len) == ("small", "llama", CONTEXT)
    assert (info.dtype, info.kv_dtype, info.eos_token_ids) == ("f32", "scaled16", [2])
    assert info.jobs == ["generate", "score", "embed"]
    assert (info.dimensions, info.max_input_tokens) == (48, CONTEXT)
    assert info.system_fingerprint == small.generate("a").system_fingerprint
    assert small.serving()
    assert small.serving("sardine.v1.Inference")

    database = ProtoReflectionDescriptorDatabase(small.channel)
    methods = {
        name: [method.name for method in DescriptorPool(database).FindServiceByName(name).methods]
        for name in database.get_services()
    }
    assert "GenerateStream" in methods["sardine.v1.Inference"]
    assert "Check" in methods["grpc.health.v1.Health"]


def test_a_chat_is_the_prompt_that_its_template_writes(model_copy, small):
    (model_copy / "chat_template.jinja").write_text(
        "{{ title }}{% for m in messages %}<{{ m.role }}>{{ m.content }}.{% endfor %}"
        "{% if add_generation_prompt %}<assistant>{% endif %}"
    )
    messages = [{"role": "user", "content": "Morning"}]
    with Server(model_copy, "--max-model-len", CONTEXT) as server:
        assert "chat" in server.stub.GetModelInfo(pb.GetModelInfoRequest()).jobs
        for fields, prompt in [
            ({}, "<user>Morning.<assistant>"),
            ({"add_generation_prompt": False}, "<user>Morning."),
            ({"continue_final_message": True}, "<user>Morning"),
            ({"template_arguments": '{"title": "é"}'}, "é<user>Morning.<assistant>"),
        ]:
            chat = pb.Chat(messages=messages, **fields)
            tokens = server.stub.Tokenize(pb.TokenizeRequest(chat=chat))
            assert tokens == server.stub.Tokenize(pb.TokenizeRequest(text=prompt))
            asked = request("")
            asked.chat.CopyFrom(chat)
            assert server.stub.Generate(asked).choices == server.generate(prompt).choices

        assert failure(lambda: small.stub.Generate(asked))[0] == grpc.StatusCode.FAILED_PRECONDITION
        doubled = pb.TokenizeRequest(chat=chat, add_special_tokens=True)
        assert "add_special_tokens is for text" in failure(lambda: server.stub.Tokenize(doubled))[1]
        for length, count in [(50, "70"), (100_000, "more than 4224")]:
            asked.chat.messages[0].content = "x" * length
            message = failure(lambda: server.stub.Generate(asked))[1]
            assert message.startswith(f"prompt is too long: chat has {count} tokens")


def test_the_fingerprint_follows_what_can_change_the_bits(model_copy):
    def fingerprint(*flags):
        with Server(model_copy, *flags) as server:
            return server.generate("a", 1).system_fingerprint

    seen = [fingerprint(), fingerprint("--kv-dtype", "f32"), fingerprint("--dtype", "bf16")]
    assert fingerprint("--threads", 3, "--max-batch-tokens", 5, "--no-prefix-cache") == seen[0]
    weights = bytearray((model_copy / "model.safetensors").read_bytes())
    weights[-1000] ^= 1
    (model_copy / "model.safetensors").write_bytes(weights)
    seen.append(fingerprint())
    checkpoints.edit_json(model_copy / "config.json", rms_norm_eps=0.01)
    assert len({*seen, fingerprint()}) == 5


def test_the_fingerprint_is_the_same_for_another_build_folder_and_sharding(tiny_model, tmp_path):
    def fingerprint(model, **options):
        done = run("info", model, **options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["system_fingerprint"]

    model = checkpoints.random_model(max_position_embeddings=200_000)
    sharded = checkpoints.save(model, tmp_path / "sharded", max_shard_size="100KB")
    assert not (sharded / "model.safetensors").exists()
    other_build = shutil.copy(SARDINE, tmp_path)
    with open(other_build, "ab") as file:
        file.write(b"\0")
    assert fingerprint(sharded, program=other_build) == fingerprint(tiny_model)


def test_every_eos_id_ends_a_choice(model_copy):
    checkpoints.edit_json(model_copy / "generation_config.json", eos_token_id=[2, 7])
    checkpoints.edit_json(model_copy / "tokenizer_config.json", eos_token="w9")
    with Server(model_copy) as server:
        for eos in (2, 7, 256 + 9):
            sampling = {"logit_bias": {str(eos): 100}}
            choice = server.generate(
                "a", sampling=sampling, stopping={"ignore_eos": False}
            ).choices[0]
            assert (choice.token_ids, choice.text) == ([eos], "")
            assert choice.finish_reason == pb.FINISH_REASON_STOP


def test_logits_beyond_the_tokenizer_are_never_drawn(tmp_path):
    with Server(checkpoints.save(checkpoints.random_model(vocab_size=320), tmp_path)) as server:
        reply = server.generate("a", 50, sampling={"logit_bias": {"310": 100}})
        assert max(reply.choices[0].token_ids) < 300
        assert server.stub.Detokenize(pb.DetokenizeRequest(token_ids=[310])).text == ""


def test_nan_fails_its_own_request_only(model_copy, tiny):
    tensors = load_file(model_copy / "model.safetensors")
    tensors["model.embed_tokens.weight"][299] = math.nan
    save_file(tensors, model_copy / "model.safetensors")
    prompt = [*range(40)]
    with Server(model_copy) as server:
        code, message = failure(lambda: server.generate([*prompt[:33], 299, 1]))
        assert code == grpc.StatusCode.INTERNAL
        assert "not finite" in message
        assert server.generate(prompt, 1).choices == tiny.generate(prompt, 1).choices


BAD_REQUESTS = [
    (pb.GenerateRequest(), "needs an input: prompt, tokens or chat"),
    (pb.GenerateRequest(chat={}), "messages is empty"),
    (pb.GenerateRequest(chat={"template_arguments": "[]"}), "arguments must be a JSON object"),
    (pb.GenerateRequest(chat={"template_arguments": "{"}), "chat.template_arguments"),
    (pb.GenerateRequest(chat={"template_arguments": " " * 2**21}), "the limit is 1048576"),
    (request(""), "prompt has no tokens"),
    (request([]), "tokens.ids has no tokens"),
    (request("x" * 70), "prompt has 70 tokens, and max_model_len is 64"),
    (request([1] * 64), "tokens.ids has 64 tokens, and max_model_len is 64"),
    (request("x y" * 2_000_000), "prompt has more than 4224 tokens"),
    (request([1, -1]), "tokens.ids[1] must be from 0 to 299, not -1"),
    (request([300]), "tokens.ids[0] must be from 0 to 299, not 300"),
    (request([2**32 + 100]), "tokens.ids[0] must be from 0 to 299, not 4294967396"),
    (request("a", 0), "stopping.max_tokens must be from 1 to 63, not 0"),
    (request("a", 64), "stopping.max_tokens must be from 1 to 63, not 64"),
    (request("a", 2**63 - 1), "stopping.max_tokens must be from 1 to 63"),
    (request("a", stopping={"min_tokens": 9}), "stopping.min_tokens must be from 0 to 8, not 9"),
    (request("a", stopping={"min_tokens": -1}), "stopping.min_tokens must be from 0 to 8"),
    (request("a", stopping={"stop": ["x"] * 65}), "stopping.stop has 65 strings; the limit is 64"),
    (request("a", stopping={"stop": ["x" * 1025]}), "stopping.stop[0] has 1025 bytes"),
    (request("a", stopping={"stop_token_ids": [300]}), "stopping.stop_token_ids[0] must be"),
    (request("a", n=0), "n must be from 1 to 128, not 0"),
    (request("a", n=129), "n must be from 1 to 128, not 129"),
    (request("a", priority=1001), "priority must be from -1000 to 1000"),
    (request("a", logprobs=21), "output.logprobs must be from 0 to 20, not 21"),
    *(
        (request("a", sampling={field: value}), f"sampling.{field} must be from {limits}")
        for field, value, limits in [
            ("temperature", -1, "0 to 100"),
            ("temperature", "NaN", "0 to 100"),
            ("temperature", "Infinity", "0 to 100"),
            ("top_p", 1.5, "0 to 1, not 1.5"),
            ("top_k", -2, "-1 to"),
            ("min_p", 2, "0 to 1"),
            ("repetition_penalty", 0, "0.01 to 100"),
            ("frequency_penalty", 3, "-2 to 2"),
            ("presence_penalty", -3, "-2 to 2"),
        ]
    ),
    (request("a", sampling={"logit_bias": {"300": 1}}), "logit_bias must be from 0 to 299"),
    (request("a", sampling={"logit_bias": {"1": 101}}), "logit_bias[1] must be from -100 to 100"),
]


@pytest.mark.parametrize(("bad", "message"), BAD_REQUESTS, ids=[m for _, m in BAD_REQUESTS])
def test_a_bad_request_is_named_and_harms_no_other(small, bad, message):
    alone = small.generate("fine", 60).choices
    neighbour = small.stub.Generate.future(request("fine", 60))
    for call in (lambda: small.stub.Generate(bad), lambda: next(small.stub.GenerateStream(bad))):
        code, details = failure(call)
        assert code == grpc.StatusCode.INVALID_ARGUMENT
        assert message in details
    assert neighbour.result(PATIENCE).choices == alone


def test_bad_bytes_methods_and_sizes(small):
    def raw(method, payload):
        return failure(
            lambda: small.channel.unary_unary(f"/sardine.v1.Inference/{method}")(payload)
        )

    for payload in (b"\x0a\x02\xff\xfe", b"\x0a\x7fshort"):
        code, message = raw("Generate", payload)
        assert code == grpc.StatusCode.INVALID_ARGUMENT
        assert re.search("GenerateRequest.*UTF-8", message)
    assert raw("Levitate", b"")[0] == grpc.StatusCode.UNIMPLEMENTED

    code, message = failure(lambda: small.generate("x" * (17 << 20)))
    assert code == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert str(16 << 20) in message
    _, message = failure(lambda: small.stub.Tokenize(pb.TokenizeRequest(text="x " * (3 << 20))))
    assert message == "text has more tokens than the limit of 1048576"
    _, message = failure(lambda: small.stub.Detokenize(pb.DetokenizeRequest(token_ids=[1, 300])))
    assert message == "token_ids[1] must be from 0 to 299, not 300"
    assert eventually(small.idle)


def test_a_prompt_that_can_never_fit_the_pool_is_refused_at_once(tiny_model):
    with Server(tiny_model, "--kv-cache-tokens", 128) as server:
        assert "max_model_len is 128" in failure(lambda: server.generate([1] * 200))[1]
        assert server.generate([1] * 100, None).usage.completion_tokens == 28
