"""Answers about pictures: against transformers, and alone against in a crowd."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from huggingface_hub import snapshot_download
from PIL import Image, ImageDraw
from transformers import AutoModelForImageTextToText, AutoProcessor

import pictures
from checkpoints import VOCABULARY
from http_calls import ok, response, sent
from server import PATIENCE, Server, pb
from test_families import TOLERANCE
from vision_models import MODELS, chat_about, inputs_of, save_seeing_model

SIZES = [(61, 45), (12, 130), (200, 23), (5, 5), (61, 45)]
FILES = [pictures.encode(pictures.drawing(*size, seed)) for seed, size in enumerate(SIZES)]
# An answer has none of these, which transformers would take for more pictures.
SPECIAL = range(10)


def user(*parts):
    """Of texts and files."""
    return {"role": "user", "parts": [{"text" if type(p) is str else "image": p} for p in parts]}


def as_openai(message):
    parts = [
        {"type": "text", "text": part["text"]}
        if "text" in part
        else {"type": "image_url", "image_url": {"url": pictures.data_url(part["image"])}}
        for part in message["parts"]
    ]
    return {"role": message["role"], "content": parts}


def ask(server, messages, tokens=10, logprobs=20):
    request = pb.GenerateRequest(
        chat={"messages": messages},
        sampling={"temperature": 0, "allowed_token_ids": range(len(SPECIAL), VOCABULARY)},
        stopping={"max_tokens": tokens},
        output={"logprobs": logprobs, "prompt_token_ids": True},
    )
    return server.stub.Generate.future(request).result(PATIENCE)


def assert_answers_as(model, processor, messages, reply):
    inputs = inputs_of(processor, [as_openai(message) for message in messages])
    prompt = inputs["input_ids"][0].tolist()
    assert list(reply.prompt_token_ids) == prompt
    choice = reply.choices[0]
    theirs = model.generate(
        **inputs,
        max_new_tokens=len(choice.token_ids),
        do_sample=False,
        suppress_tokens=list(SPECIAL),
        output_logits=True,
        return_dict_in_generate=True,
    )
    errors = [
        abs(entry.logprob - logits[0].log_softmax(-1)[entry.token_id].item())
        for logits, drawn in zip(theirs.logits, choice.logprobs, strict=True)
        for entry in [drawn, *drawn.top]
    ]
    assert max(errors) < TOLERANCE
    assert list(choice.token_ids) == theirs.sequences[0, len(prompt) :].tolist()


@pytest.fixture(scope="module", params=MODELS)
def seeing(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return folder, *save_seeing_model(request.param, folder)


def test_logprobs_match_transformers(seeing):
    folder, model, processor = seeing
    answered = {"role": "assistant", "parts": [{"text": "A fish."}]}
    chats = [
        [user(FILES[0], "What is this?")],
        [user("Compare", FILES[1], FILES[2], " with ", FILES[3], ", in a few words.")],
        [user(FILES[0], "What is this?"), answered, user("And this?", FILES[4], FILES[0])],
    ]
    with Server(folder, "--kv-dtype", "f32", "--max-batch-tokens", 90) as server:
        replies = [ask(server, messages) for messages in chats]
    assert replies[2].usage.cached_tokens > 0
    for messages, reply in zip(chats, replies, strict=True):
        assert_answers_as(model, processor, messages, reply)


def test_a_crowd_with_chunks_hits_and_preemption_changes_no_bit(seeing):
    chats = [
        [user("Look closely at these pictures. ", FILES[i % 5], "or", FILES[i % 3], "?" * i)]
        for i in range(10)
    ]
    with Server(seeing[0], "--no-speculation", "--no-prefix-cache") as server:
        alone = [ask(server, messages, 500, 1) for messages in chats]
    room = 1.2 * max(reply.usage.prompt_tokens + 500 for reply in alone) // 16 * 16
    flags = ["--max-batch-tokens", 77, "--kv-cache-tokens", int(room), "--max-seqs", 8]
    with Server(seeing[0], *flags) as server, ThreadPoolExecutor(len(chats)) as pool:
        crowd = list(pool.map(lambda messages: ask(server, messages, 500, 1), chats))
        load = server.load()
    assert [reply.choices for reply in crowd] == [reply.choices for reply in alone]
    assert load.queue.preemptions > 0 and load.prefix_cache.hit_tokens > 0


def test_two_pictures_under_one_prompt_share_no_prefix(seeing):
    """They have one size, and so the same tokens."""
    folder, model, _ = seeing
    before, after = (
        "Here is one of my pictures: ",
        " Please say what you see in it, at some length.",
    )
    first, second = ([user(before, file, after)] for file in (FILES[0], FILES[4]))
    with Server(folder) as server:
        one, other, again = (ask(server, messages) for messages in (first, second, second))
    with Server(folder) as server:
        alone = ask(server, second)
    prompt = list(one.prompt_token_ids)
    assert prompt == list(other.prompt_token_ids)
    assert other.usage.cached_tokens <= prompt.index(model.config.image_token_id)
    assert again.usage.cached_tokens > len(prompt) - len(after)
    assert one.choices != other.choices == again.choices == alone.choices


def test_new_weights_must_have_the_same_tower(tmp_path):
    save_seeing_model("qwen2_5_vl", tmp_path / "served")
    save_seeing_model("qwen2_5_vl", tmp_path / "same", seed=1)
    save_seeing_model("qwen2_5_vl", tmp_path / "other", tower={"window_size": 32})
    (tmp_path / "key").write_text("k" * 32)
    with Server(tmp_path / "served", "--admin-key-file", tmp_path / "key") as server:

        def replace(name):
            body, key = {"model_path": str(tmp_path / name)}, f"Authorization: Bearer {'k' * 32}"
            with sent(server, "/update_weights_from_disk", body, key) as s, response(s) as reply:
                return reply.status, reply.read().decode()

        before = ask(server, [user(FILES[0])]).choices
        status, message = replace("other")
        assert status == 400 and "served in its vision tower" in message
        assert ask(server, [user(FILES[0])]).choices == before
        assert replace("same")[0] == 200
        assert ask(server, [user(FILES[0])]).choices != before


def sign(width, height, shape, colour, words):
    picture = Image.new("RGB", (width, height), "white")
    draw = ImageDraw.Draw(picture)
    side = min(width, height)
    getattr(draw, shape)([side * 0.1, side * 0.1, side * 0.7, side * 0.7], fill=colour)
    draw.text(
        (width - side * 0.1, height - side * 0.05), words, "black", None, "rd", font_size=side // 6
    )
    return picture


def test_smolvlm_gives_transformers_greedy_answers(tmp_path):
    """Pictures are scaled to 1,024 pixels, and not its own 2,048, to keep PyTorch's part short."""
    patterns = ["*.json", "*.safetensors"]
    source = snapshot_download("HuggingFaceTB/SmolVLM-256M-Instruct", allow_patterns=patterns)
    for path in Path(source).iterdir():
        if path.name == "preprocessor_config.json":
            settings = json.loads(path.read_text()) | {"size": {"longest_edge": 1024}}
            (tmp_path / path.name).write_text(json.dumps(settings))
        else:
            (tmp_path / path.name).symlink_to(path)
    cases = [
        (sign(640, 480, "ellipse", "red", "STOP"), "JPEG", "What colour is the circle?", "red"),
        (sign(1400, 500, "rectangle", "blue", "FRESH FISH"), "PNG", "What does it say?", "fish"),
        (sign(150, 330, "rectangle", "green", "42"), "WEBP", "Describe this picture.", "green"),
    ]
    model = AutoModelForImageTextToText.from_pretrained(tmp_path, dtype=torch.float32).eval()
    processor = AutoProcessor.from_pretrained(tmp_path)
    with Server(tmp_path) as server:
        for picture, kind, question, word in cases:
            messages = chat_about([pictures.encode(picture, kind)], question)
            asked = {"messages": messages, "temperature": 0, "max_tokens": 20}
            reply = ok(server, "/v1/chat/completions", asked)
            inputs = inputs_of(processor, messages)
            length = inputs["input_ids"].shape[1]
            tokens = model.generate(**inputs, max_new_tokens=20, do_sample=False)[0, length:]
            answer = reply["choices"][0]["message"]["content"]
            assert answer.strip() == processor.decode(tokens, skip_special_tokens=True).strip()
            assert word in answer.lower()
            usage = reply["usage"]
            assert (usage["prompt_tokens"], usage["completion_tokens"]) == (length, len(tokens))
