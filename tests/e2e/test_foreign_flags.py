"""Command lines that are pasted from vLLM and llama-server."""

import re
import shlex

import pytest

from http_calls import ok
from paths import ROOT
from server import Server, pb, run


def described(server):
    info = server.stub.GetModelInfo(pb.GetModelInfoRequest())
    return info, server.load().queue.capacity


@pytest.mark.parametrize(
    ("theirs", "unneeded"),
    [
        (
            "--model {model} --served_model_name m --port 0 --max-model-len 2K --max_num_seqs=3 "
            "--dtype half --kv-cache-dtype=bfloat16 --max-num-batched-tokens 64 -tp 1 "
            "--gpu-memory-utilization 0.8 --trust-remote-code --enable-auto-tool-choice "
            "--tool-call-parser hermes --allowed-origins '[\"*\"]'",
            "--trust-remote-code --enable-auto-tool-choice --tool-call-parser",
        ),
        (
            "-fa -m {model} -a m -c 2048 -np 3 -ctk bf16 -ctv bf16 --dtype f16 -ub 64 -b 2048 "
            "-t -1 -ngl 999 --jinja --flash-attn on",
            "-fa -t -ngl --jinja --flash-attn",
        ),
    ],
    ids=["vllm", "llama-server"],
)
def test_a_pasted_line_serves_as_ours_does(tiny_model, theirs, unneeded):
    ours = "--served-model-name m --max-model-len 2048 --max-seqs 3 --dtype f16 --kv-dtype bf16"
    with (
        Server(*shlex.split(theirs.format(model=tiny_model))) as pasted,
        Server(tiny_model, *ours.split()) as own,
    ):
        assert described(pasted) == described(own)
        assert f"not needed here: {unneeded}\n" in pasted.log()
        assert "not needed" not in own.log()
        ok(pasted, "/v1/completions", {"prompt": "a" * 640, "max_tokens": 1})
        assert pasted.load().packing.steps >= 10


@pytest.mark.parametrize(
    ("theirs", "words"),
    [
        ("--data-parallel-size 2", '--data-parallel-size "2" has no equivalent here; start a'),
        ("--lora_scaled a 0.5", "--lora-scaled has no equivalent here; --lora NAME="),
        ("--kv-cache-dtype fp8", "use --kv-dtype"),
        ("--quantization bitsandbytes", "--quantize int8"),
        ("-ngl 20", "--device cuda"),
        ("-ctk q8_0 -ctv f16", "--kv-dtype"),
        ("--speculative-config.method ngram", "--draft-model"),
        ("--hf-token=secret", "HF_TOKEN"),
        ("--temp 0.6", "with each request"),
        ("--tool-call-parser --api-key secret", "--tool-call-parser needs a value"),
        ("--api-key first secret", "--api-key takes one key; put several in --api-key-file"),
        ("--jinja=1", "takes no value"),
        ("--api-keys=secret", 'there is no flag "--api-keys"'),
    ],
)
def test_a_flag_with_no_equal_gives_ours_or_says_that_there_is_none(theirs, words):
    done = run("serve", "no/such/folder", *theirs.split())
    [line] = done.stderr.splitlines()
    assert done.returncode == 2 and words in line and "secret" not in line


@pytest.mark.parametrize("line", ["--api-key key {0}", "a={0} --api-key key b={0}"])
def test_a_model_may_follow_the_key(tiny_model, line):
    with Server(*line.format(tiny_model).split()) as server:
        assert server.serving()


def test_the_manuals_table_has_only_flags_that_are_known():
    table = (ROOT / "docs/settings.md").read_text().split("| vLLM | llama-server |")[1]
    flags = set(re.findall(r"`(--?[a-z][a-z-]*)", table))
    assert len(flags) > 50
    for flag in flags:
        assert "there is no flag" not in run("serve", flag, "1", "--help").stderr
