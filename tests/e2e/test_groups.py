"""Shards and stages, as real processes, give the bits of one process."""

import json
import re
from pathlib import Path

import pytest
import torch

import checkpoints
from adapters import random_adapter
from checkpoints import random_encoder, random_model, save, save_encoder, save_with_eos
from groups import WIDE, answers, sizes, workers_of
from process_memory import status_bytes_of
from server import FREE_PORTS, Server, run
from test_drafters import shallow_copy, with_idle_layers
from test_families import CASES
from test_gpu_jobs import INPUTS, embed
from test_quantized_checkpoints import write_format
from test_seeing import FILES, ask, user
from vision_models import MODELS, save_seeing_model

SMALL_STEPS = ["--max-batch-tokens", 37]


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Its flags, with two adapters, and what one process answers to one request at a time."""
    folder = tmp_path_factory.mktemp("wide")
    model = random_model(**WIDE).to(torch.bfloat16)
    save_with_eos(model, folder / "base")
    random_adapter(model, folder / "all", r=20)
    random_adapter(model, folder / "some", seed=1, target_modules=["k_proj", "up_proj"])
    flags = [folder / "base", *(f"--lora={name}={folder / name}" for name in ("all", "some"))]
    with Server(*flags, "--no-prefix-cache", "--no-speculation") as server:
        return flags, answers(server, ("", "all", "some"), at_once=False)


@pytest.mark.parametrize(
    ("shards", "stages"), [(1, 1), (2, 1), (3, 1), (4, 1), (8, 1), (1, 2), (1, 4), (2, 3)]
)
def test_every_division_gives_a_crowd_the_bits_of_one_process_alone(wide, shards, stages):
    flags, alone = wide
    with Server(*flags, *sizes(shards, stages), *SMALL_STEPS) as server:
        assert len(workers_of(server.process)) == shards * stages - 1
        assert answers(server, ("", "all", "some")) == alone
        packing = server.load().packing
        assert packing.sequences > packing.steps
        assert "warning" not in server.log()


def assert_same_when_divided(answer, *flags, divisions=((3, 1), (2, 2))):
    with Server(*flags) as server:
        whole = answer(server)
    for shards, stages in divisions:
        with Server(*flags, *sizes(shards, stages), *SMALL_STEPS) as server:
            assert answer(server) == whole, (shards, stages)


@pytest.mark.parametrize(
    "name",
    [
        "qwen3-mixed",
        "qwen3-moe",
        "gpt-oss",
        "olmo2",
        "gemma4-small",
        "gemma4-mixture",
        "deepseek-v3",
        "qwen3-next",
        "lfm2-moe",
        "granite-hybrid",
        "nemotron-latent",
        "gpt2",
    ],
)
def test_each_kind_of_layer_keeps_its_bits(name, tmp_path):
    family, settings, dtype = CASES[name]
    wider = {key: 56 for key in checkpoints.sizes_of(family, settings) if key.startswith("moe_int")}
    save_with_eos(random_model(family, **settings | wider).to(dtype), tmp_path)
    stages = 1 if name == "gemma4-small" else 2  # Its last layers read the keys of its first.
    assert_same_when_divided(answers, tmp_path, divisions=[(3, 1), (2, stages)])


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("fp8-small-block", "qwen3"),
        ("awq", "qwen3_moe"),
        ("gptq-act-order", "qwen3"),
        ("nvfp4", "qwen3_next"),
    ],
)
def test_quantized_checkpoints_keep_their_bits(name, family, tmp_path):
    write_format(name, tmp_path, family)
    assert_same_when_divided(lambda server: answers(server, jobs=3), tmp_path, divisions=[(3, 1)])


def test_weights_that_are_rounded_as_they_load_keep_their_bits(wide):
    assert_same_when_divided(answers, *wide[0], "--quantize=int4", "--kv-dtype=int8")


@pytest.mark.parametrize("name", ["llama-wide", "qwen3_moe-wide"])
def test_a_gguf_file_keeps_its_bits(name, converted):
    assert_same_when_divided(lambda server: answers(server, jobs=3), converted / f"{name}.gguf")


def test_embeddings_keep_their_bits(tmp_path):
    save_encoder(random_encoder("modernbert"), tmp_path)
    assert_same_when_divided(lambda server: embed(server, INPUTS), tmp_path)


@pytest.mark.parametrize("name", [name for name in MODELS if "moe" not in name])
def test_pictures_keep_their_bits(name, tmp_path):
    save_seeing_model(name, tmp_path)
    chat = [user("Compare", FILES[1], " with ", FILES[0])]
    division = (2, 1 if name == "gemma4-small" else 2)
    assert_same_when_divided(
        lambda server: ask(server, chat).choices, tmp_path, divisions=[division]
    )


def answers_with_drafts(server):
    found = answers(server, at_once=False)
    assert server.load().speculation.accepted_tokens > 0
    return found


def test_a_draft_model_drafts_on_every_rank(tmp_path):
    model = with_idle_layers(random_model("qwen3", head_dim=12))
    save_with_eos(model, tmp_path / "model")
    save_with_eos(shallow_copy(model), tmp_path / "draft")
    flags = ["--draft-model", tmp_path / "draft", "--draft-tokens=3"]
    assert_same_when_divided(answers_with_drafts, tmp_path / "model", *flags)


def test_a_draft_head_is_sharded_and_cannot_go_with_stages(tmp_path):
    types = ["full_attention", "linear_attention"] * 2
    model = with_idle_layers(random_model("qwen3_5_text", layer_types=types, num_hidden_layers=4))
    checkpoints.add_qwen_draft_head(save_with_eos(model, tmp_path), "model.layers.0.")
    assert_same_when_divided(answers_with_drafts, tmp_path, "--draft-tokens=2", divisions=[(2, 1)])
    with Server(tmp_path, *sizes(stages=2)) as server:
        assert "the draft head is not used: it needs the first layer and the last" in server.log()
    refused = run("serve", tmp_path, *FREE_PORTS, *sizes(stages=2), "--draft-tokens=2")
    assert "draft-tokens: it needs the first layer and the last" in refused.stderr


def bytes_read(pid):
    return int(re.search(r"rchar: (\d+)", Path(f"/proc/{pid}/io").read_text())[1])


def test_a_real_model_from_the_hub_keeps_its_bits_and_each_rank_holds_a_share():
    def ask_and_weigh(*flags):
        with Server("HuggingFaceTB/SmolLM2-135M-Instruct", "--max-model-len=512", *flags) as server:
            reply = server.generate("Sardines swim in", 16, logprobs=5)
            ranks = [server.process.pid, *workers_of(server.process)]
            held = max(status_bytes_of(pid, "RssAnon") for pid in ranks)
            return (reply.system_fingerprint, reply.choices), held, max(map(bytes_read, ranks))

    whole, all_held, all_read = ask_and_weigh()
    for flags in (sizes(shards=6), sizes(stages=6)):
        divided, held, read = ask_and_weigh(*flags)
        assert divided == whole
        assert held < 0.5 * all_held and read < 0.7 * all_read, (held / all_held, read / all_read)


def test_commands_that_load_a_model_divide_it_too(wide, tmp_path):
    model = wide[0][0]
    typed = ["generate", model, "-", "--temperature=0", "--max-tokens=8"]
    whole, divided = (run(*typed, *flags, input="hello") for flags in ([], sizes(2, 2)))
    assert whole.stdout and (divided.stdout, divided.stderr) == (whole.stdout, whole.stderr)

    lines = [{"prompt": "a" * n, "max_tokens": 6, "seed": n, "logprobs": 2} for n in range(1, 9)]
    files = [tmp_path / "in.jsonl", tmp_path / "out.jsonl"]
    files[0].write_text("\n".join(map(json.dumps, lines)))
    for command, flags in [("batch", sizes(3)), ("verify", []), ("verify", sizes(2, 2))]:
        result = run(command, model, *files, *flags)
        assert result.returncode == 0, result.stderr


def test_workers_read_the_same_settings_and_a_client_may_have_them_too(wide, tmp_path):
    config = tmp_path / "config.json"
    config.write_text('\ufeff{"tensor_parallel_size": 2,\r\n "max-seqs": 3}')
    with config.open() as file:
        assert run("info", wide[0][0], "--config=/dev/stdin", stdin=file).returncode == 0
    with Server(wide[0][0], "--config", config) as server:
        assert len(workers_of(server.process)) == 1
        assert run("health", "--config", config, "--grpc-port", server.port).returncode == 0
    refused = run("serve", "--no-model", "--config", config)
    assert "divide one model, and there are 0" in refused.stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-tp 5", "tensor-parallel-size 5 cannot work.*any size from 1 to 4 can"),
        ("-pp 4", "pipeline-parallel-size 4 cannot work.*any size from 1 to 3 can"),
        ("-tp 2 --nnodes 2", "nodes hold whole stages"),
        ("--node-rank 1", "must be below nnodes"),
        ("-tp 2 other=some/model", "divide one model, and there are 2"),
    ],
)
def test_a_division_that_cannot_work_is_refused(flags, words, tmp_path):
    result = run("serve", save(random_model(), tmp_path), *FREE_PORTS, *flags.split())
    assert result.returncode == 1
    assert re.search(words, result.stderr), result.stderr
