"""Adapters and pictures with `--device cuda`, in a server whose GPU is the emulator."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForImageTextToText

from adapters import random_adapter
from checkpoints import load_reference, random_model, save
from test_gpu import PROMPTS, assert_within_twice, device_of, on_gpu
from test_seeing import FILES, as_openai, ask, user
from vision_models import inputs_of, save_seeing_model


def listed_logprobs(model, inputs, choice):
    """The model's, for the tokens that the choice lists, when it is made to give that answer."""
    length = inputs["input_ids"].shape[1]
    logits = model.generate(
        **inputs,
        max_new_tokens=len(choice.token_ids),
        do_sample=False,
        prefix_allowed_tokens_fn=lambda _, ids: [choice.token_ids[len(ids) - length]],
        output_logits=True,
        return_dict_in_generate=True,
    ).logits
    rows = [row[0].float().log_softmax(-1) for row in logits]
    pairs = zip(rows, choice.logprobs, strict=True)
    return torch.stack([row[entry.token_id] for row, drawn in pairs for entry in drawn.top])


def errors(exact, rounded, cases):
    """Ours and those of `rounded`, against `exact`, for pairs of inputs and a choice."""
    ours = torch.tensor([e.logprob for _, c in cases for drawn in c.logprobs for e in drawn.top])
    want, theirs = (
        torch.cat([listed_logprobs(model, *case) for case in cases]) for model in (exact, rounded)
    )
    return (ours - want).abs(), (theirs - want).abs()


def test_adapters_are_within_twice_the_error_of_peft_and_have_the_same_bits_in_a_crowd(tmp_path):
    model = random_model().to(torch.bfloat16)
    base = save(model, tmp_path / "base")
    random_adapter(model, tmp_path / "all", r=20, lora_alpha=32)
    random_adapter(model, tmp_path / "some", seed=1, target_modules=["k_proj", "up_proj"])
    flags = ["--served-model-name=base", "--max-batch-tokens=50", "--no-prefix-cache"]
    flags += [f"--lora={name}={tmp_path / name}" for name in ("all", "some")]
    asked = [(name, prompt) for prompt in PROMPTS[:3] for name in ("all", "some", "base")]
    with on_gpu(base, *flags) as server, ThreadPoolExecutor(len(asked)) as pool:
        assert device_of(server).startswith("cuda/emulator")

        def answer(case):
            return server.generate(case[1], 8, logprobs=20, model=case[0]).choices[0]

        alone = list(map(answer, asked))
        assert list(pool.map(answer, asked)) == alone
        assert server.load().packing.sequences > server.load().packing.steps
    for name in ("all", "some"):
        exact, rounded = (
            PeftModel.from_pretrained(load_reference(base, dtype), tmp_path / name).eval()
            for dtype in (torch.float32, torch.bfloat16)
        )
        cases = [
            ({"input_ids": torch.tensor([prompt])}, choice)
            for (own, prompt), choice in zip(asked, alone, strict=True)
            if own == name
        ]
        ours, theirs = errors(exact, rounded, cases)
        assert_within_twice(ours, theirs)
        with exact.disable_adapter():
            assert errors(exact, rounded, cases)[0].mean() > 5 * ours.mean()


# Positions on three axes with vectors for later layers, open sequences, and clamped products.
@pytest.mark.parametrize("name", ["qwen3_vl", "gemma3", "gemma4-small"])
def test_pictures_are_within_twice_the_error_of_transformers_and_keep_their_bits(name, tmp_path):
    exact, processor = save_seeing_model(name, tmp_path)
    chats = [[user(FILES[0], "What is this?")], [user("Compare", FILES[1], " with ", FILES[3])]]
    with on_gpu(tmp_path) as server:
        assert device_of(server).startswith("cuda/emulator")
        alone = [ask(server, messages).choices[0] for messages in chats]
    with on_gpu(tmp_path, "--max-batch-tokens", 41) as server, ThreadPoolExecutor(2) as pool:
        assert [reply.choices[0] for reply in pool.map(ask, [server] * 2, chats)] == alone
    rounded = AutoModelForImageTextToText.from_pretrained(tmp_path, dtype=torch.bfloat16).eval()
    inputs = [inputs_of(processor, [as_openai(message) for message in chat]) for chat in chats]
    assert_within_twice(*errors(exact, rounded, list(zip(inputs, alone, strict=True))))
