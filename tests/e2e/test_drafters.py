"""Draft models and draft heads: what they propose, and that they change no bit."""

import copy
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM
from transformers.modeling_layers import MtpLayer

import checkpoints
from checkpoints import VOCABULARY, random_model, save, save_with_eos
from server import FREE_PORTS, Server, pb, run

TEXT = random.Random(0).choices(range(3, VOCABULARY), k=600)
LAYERS = 6
SIZES = {"num_hidden_layers": LAYERS, "max_position_embeddings": 1024}


def with_idle_layers(model):
    """All but the first add nothing, so that a model of that one alone is nearly always right."""
    for name, parameter in model.model.layers[1:].named_parameters():
        if name.endswith(("o_proj.weight", "out_proj.weight", "down_proj.weight")):
            parameter.data *= 0.02
    return model


def shallow_copy(model):
    small = copy.deepcopy(model)
    del small.model.layers[1:]
    small.config.num_hidden_layers = 1
    small.config.layer_types = small.config.layer_types[:1]
    return small


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """The model's layers are of two groups."""
    types = ["full_attention", "sliding_attention"] * (LAYERS // 2)
    window = {"use_sliding_window": True, "sliding_window": 20, "layer_types": types}
    model = with_idle_layers(random_model("qwen3", head_dim=12, **SIZES, **window))
    new = tmp_path_factory.mktemp
    return save_with_eos(model, new("model")), save_with_eos(shallow_copy(model), new("draft"))


def ask(server, job):
    length, sampling, more = job
    sampling = sampling | {"seed": length}
    reply = server.generate(TEXT[:length], 60, logprobs=2, sampling=sampling, **more)
    return reply.system_fingerprint, reply.choices


GREEDY, SAMPLED = {"temperature": 0, "frequency_penalty": 0.5}, {"temperature": 0.7, "top_p": 0.9}
JOBS = [(length, sampling, {}) for length in (1, 16, 47, 300) for sampling in (GREEDY, SAMPLED)]
JOBS += [
    (32, GREEDY, {"n": 3}),
    (40, SAMPLED, {"constraint": {"regex": "[a-z]*"}, "stopping": {"ignore_eos": False}}),
]


def assert_no_bit_changes(model, *flags):
    """Gives the share of drafted tokens that were accepted, with one request at a time."""
    with Server(model, "--max-seqs", 1, "--no-prefix-cache", "--no-speculation") as server:
        alone = [ask(server, job) for job in JOBS]
        assert "drafting with" not in server.log()
    flags += ("--max-batch-tokens", 23, "--kv-cache-tokens", 500)
    for size in (0, 3):
        with Server(model, *flags, "--draft-tokens", size) as server:
            assert "drafting with" in server.log()
            assert [ask(server, job) for job in JOBS] == alone
            counts = server.load().speculation
            with ThreadPoolExecutor(3) as pool:
                assert list(pool.map(lambda job: ask(server, job), JOBS)) == alone
    print(f"{counts.accepted_tokens} of {counts.drafted_tokens} drafted tokens were accepted")
    assert counts.drafted_tokens > 200
    return counts.accepted_tokens / counts.drafted_tokens


def test_a_draft_model_is_mostly_right_and_changes_no_bit(pair):
    assert assert_no_bit_changes(pair[0], "--draft-model", pair[1]) > 0.4


def test_a_draft_model_with_a_shorter_context_and_fewer_tokens(pair, tmp_path):
    small = AutoModelForCausalLM.from_pretrained(pair[1], max_position_embeddings=70)
    small.resize_token_embeddings(280)
    assert_no_bit_changes(pair[0], "--draft-model", save_with_eos(small, tmp_path))


def test_a_draft_model_that_cannot_serve_is_refused(pair, tmp_path):
    def refusal(model, draft, *flags):
        result = run("serve", model, *FREE_PORTS, "--draft-model", draft, *flags)
        assert result.returncode == 1
        return result.stderr

    other = save(random_model(), tmp_path / "other")
    assert "draft-model: its tokenizer must be the model's, but token 0" in refusal(pair[0], other)
    hybrid = save_with_eos(random_model("lfm2"), tmp_path / "hybrid")
    assert "recurrent layers is not supported" in refusal(pair[0], hybrid)
    assert "cannot go with no-speculation" in refusal(*pair, "--no-speculation")
    assert "draft-model: " in refusal(pair[0], tmp_path / "absent")
    result = run("serve", pair[0], *FREE_PORTS, "--draft-tokens=2")
    assert "draft-tokens needs speculation, with a draft-model" in result.stderr


def test_qwens_draft_head_changes_no_bit_of_a_hybrid(tmp_path):
    types = ["full_attention", "linear_attention"] * (LAYERS // 2)
    model = with_idle_layers(random_model("qwen3_5_text", layer_types=types, **SIZES))
    checkpoints.add_qwen_draft_head(save_with_eos(model, tmp_path), "model.layers.0.")
    assert_no_bit_changes(tmp_path)


@pytest.fixture(scope="module")
def with_head(tmp_path_factory):
    """A model, its head as transformers builds it, and their folder, with DeepSeek's names."""
    model = random_model("deepseek_v3", first_k_dense_replace=99, **SIZES)
    layer, norm = type(model.model.layers[0]), type(model.model.norm)
    head = checkpoints.randomize(MtpLayer(model.config, layer, norm, 0).eval(), seed=1)
    folder = save_with_eos(model, tmp_path_factory.mktemp("with-head"))
    tensors = load_file(folder / "model.safetensors")
    for name, tensor in head.state_dict().items():
        own = name.replace("mtp_block.", "").replace("post_norm", "shared_head.norm")
        tensors[f"model.layers.{LAYERS}.{own}"] = tensor
    tensors[f"model.layers.{LAYERS}.shared_head.head.weight"] = tensors["lm_head.weight"].clone()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return model, head, folder


def logits_of_head(model, head, tokens):
    """For the token after next, from all but the last token's hidden state."""
    ids = torch.tensor([tokens])
    positions = torch.arange(1, len(tokens))[None]
    mask = torch.full((len(tokens) - 1,) * 2, -torch.inf).triu(1)[None, None]
    with torch.no_grad():
        hidden = model.model(ids[:, :-1]).last_hidden_state
        angles = model.model.rotary_emb(hidden, positions)
        rows = head(model.model.embed_tokens(ids[:, 1:]), hidden, angles, mask, positions, None)
        return model.lm_head(rows)[0, -1]


def test_a_draft_head_proposes_what_that_of_transformers_does(with_head):
    """Of three tokens only the second can be drafted. With two to choose from, whether that is
    accepted tells what was proposed."""
    model, head, folder = with_head
    sampling = {"temperature": 0, "logit_bias": {0: 100, 1: 100}}
    outcomes = []
    with Server(folder, "--kv-dtype=f32", "--max-batch-tokens=16", "--draft-tokens=1") as server:
        for seed in range(40):
            prompt = random.Random(seed).sample(range(3, VOCABULARY), k=1 + seed % 40)
            before = server.load().speculation
            first, second, _ = server.generate(prompt, 3, sampling=sampling).choices[0].token_ids
            after = server.load().speculation
            assert after.drafted_tokens == before.drafted_tokens + 1
            right = logits_of_head(model, head, [*prompt, first])[:2].argmax() == second
            assert after.accepted_tokens - before.accepted_tokens == right
            outcomes.append(bool(right))
    assert min(outcomes.count(True), outcomes.count(False)) >= 5


def test_a_head_that_is_not_whole_does_not_stop_its_model(with_head, tmp_path):
    shutil.copytree(with_head[2], tmp_path, dirs_exist_ok=True)
    tensors = load_file(tmp_path / "model.safetensors")
    del tensors[f"model.layers.{LAYERS}.hnorm.weight"]
    save_file(tensors, tmp_path / "model.safetensors")
    with Server(tmp_path) as server, Server(with_head[2]) as whole:
        assert "the draft head is not used" in server.log() and "hnorm" in server.log()
        assert ask(server, JOBS[2]) == ask(whole, JOBS[2])
        infos = [each.stub.GetModelInfo(pb.GetModelInfoRequest()) for each in (server, whole)]
    assert infos[0].parameters == infos[1].parameters
    assert "hnorm" in run("serve", tmp_path, *FREE_PORTS, "--draft-tokens=1").stderr
