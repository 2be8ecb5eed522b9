"""Models with recurrent layers: their snapshots, their memory, and that packing changes no bit."""

import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from safetensors.torch import load_file, save_file

from checkpoints import VOCABULARY, random_model, save, save_encoder
from gguf_models import save_pooling
from quantized_checks import refusal, scores
from server import PATIENCE, Server, pb

TEXT = random.Random(0).choices(range(VOCABULARY), k=4000)
FAMILIES = ["qwen3_5_moe_text", "lfm2", "granitemoehybrid", "nemotron_h"]


@pytest.fixture(scope="module")
def hybrids(tmp_path_factory):
    return {
        family: save(
            random_model(family, max_position_embeddings=4096), tmp_path_factory.mktemp(family)
        )
        for family in FAMILIES
    }


@pytest.mark.parametrize("family", FAMILIES)
def test_a_crowd_with_hits_drafts_and_preemption_changes_no_bit(family, hybrids):
    def ask(server, job):
        kind, length = job
        prompt = TEXT[:length] + ([7] * 6 + [8]) * 3
        if kind == "score":
            return scores(server, prompt).tolist()
        if kind == "embed":
            request = pb.EmbedRequest(inputs=[{"tokens": {"ids": prompt}}])
            return server.stub.Embed(request, timeout=PATIENCE).embeddings
        sampling = {"seed": length, "logit_bias": {7: 100, 8: 98}}
        return server.generate(prompt, 150, logprobs=2, sampling=sampling, n=2).choices

    jobs = [("generate", length) for length in (3, 40, 90, 300, 310, 500)] * 2
    jobs += [("score", 200), ("embed", 320)]
    plain = ["--max-seqs", 1, "--no-prefix-cache", "--no-speculation", "--threads", 1]
    with Server(hybrids[family], *plain) as server:
        alone = [ask(server, job) for job in jobs]
    cramped = ["--max-batch-tokens", 70, "--kv-cache-tokens", 700, "--threads", 2]
    with Server(hybrids[family], *cramped) as server, ThreadPoolExecutor(len(jobs)) as pool:
        assert list(pool.map(lambda job: ask(server, job), jobs)) == alone
        assert server.load().packing.sequences > server.load().packing.steps


def computed(reply):
    return reply.usage.prompt_tokens - reply.usage.cached_tokens


@pytest.mark.parametrize("keeps_reply", [True, False])
def test_the_tenth_turn_computes_only_what_is_new(keeps_reply, hybrids):
    """Qwen's template ends a prompt with <think>, and leaves that out of the turns before."""
    chat, think = [], [] if keeps_reply else [5, 6]
    with Server(hybrids[FAMILIES[0]]) as server:
        for turn in range(10):
            chat += TEXT[100 * turn : 100 * turn + 45]
            reply = server.generate(chat + think, 60)
            chat += reply.choices[0].token_ids
    assert reply.usage.prompt_tokens >= 990
    assert computed(reply) <= (45 + 16 if keeps_reply else 45 + 2 + 60 + 24)


@pytest.mark.parametrize("clients", [1, 16])
def test_sixteen_requests_compute_their_system_prompt_at_most_twice(clients, hybrids):
    prompts = [TEXT[:1024] + TEXT[2000 + 32 * i : 2032 + 32 * i] for i in range(16)]
    with Server(hybrids[FAMILIES[0]]) as server, ThreadPoolExecutor(clients) as pool:
        replies = list(pool.map(lambda prompt: server.generate(prompt, 1), prompts))
        assert server.load().packing.tokens <= 2 * 1024 + 16 * 32
    assert sum(map(computed, replies)) <= 2 * 1024 + 16 * 32


def test_the_cache_holds_its_tokens_besides_the_states(hybrids):
    with Server(hybrids[FAMILIES[0]], "--kv-cache-tokens", 512, "--max-seqs", 3) as server:
        assert re.search(r"\(512 tokens and 6 recurrent states\), context 512", server.log())
        for _ in range(2):
            assert len(server.generate(TEXT[:500], 12).choices[0].token_ids) == 12


def test_a_mean_pooled_embedder_keeps_no_state(tmp_path):
    model = random_model("lfm2").model
    save_pooling(save_encoder(model, tmp_path), "mean")
    texts = [TEXT[:70], TEXT[100:103]]
    with Server(tmp_path, "--kv-dtype", "f32") as server:
        request = pb.EmbedRequest(inputs=[{"tokens": {"ids": ids}} for ids in texts])
        got = server.stub.Embed(request, timeout=PATIENCE).embeddings
    for ids, vector in zip(texts, got, strict=True):
        want = model(torch.tensor([ids])).last_hidden_state[0].mean(0)
        assert list(vector.values) == pytest.approx((want / want.norm()).tolist(), abs=1e-5)


def test_a_draft_head_does_not_stop_loading_and_a_wrong_shape_does(tmp_path):
    file = save(random_model("qwen3_next"), tmp_path) / "model.safetensors"
    tensors = load_file(file) | {"mtp.fc.weight": torch.ones(48, 96)}
    save_file(tensors, file)
    with Server(tmp_path) as server:
        assert len(server.generate(TEXT[:9], 3).choices[0].token_ids) == 3
    name = "model.layers.0.linear_attn.conv1d.weight"
    save_file(tensors | {name: tensors[name].transpose(0, 2).contiguous()}, file)
    assert f"tensor {name} has shape [4, 1, " in refusal(tmp_path)
