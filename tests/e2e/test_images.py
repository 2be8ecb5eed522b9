"""Pictures in each API, on tiny models. Their tokens are held to transformers' processors."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import anthropic
import grpc
import numpy as np
import openai
import pytest
from PIL import Image
from transformers import AutoProcessor

from http_calls import call, ok
from image_calls import CHAT, Url, blocks_of, chat, chat_parts, grpc_chat, input_parts, user
from paths import ROOT
from pictures import FORMATS, data_url, declaring, drawing, encode
from process_memory import peak_bytes
from server import PATIENCE, Server, eventually, pb, run
from vision_models import inputs_of, save_seeing_model

MIB = 1 << 20
FAMILIES = ["qwen3_vl", "idefics3", "gemma3", "gemma4-small"]
WIDE, TALL = encode(drawing(70, 30)), encode(drawing(40, 50), "JPEG", orientation=6)
PARTS = ["Is", WIDE, " like ", "this?", TALL]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("seeing")


@pytest.fixture(scope="module")
def processors(folder):
    return {name: save_seeing_model(name, folder / name)[1] for name in FAMILIES}


@pytest.fixture(scope="module")
def server(folder, processors, tiny_model):
    with Server(*(f"{name}={folder / name}" for name in FAMILIES), f"blind={tiny_model}") as server:
        yield server


@pytest.fixture(scope="module")
def clients(server):
    options = {"api_key": "unused", "timeout": PATIENCE, "max_retries": 0}
    with (
        openai.OpenAI(base_url=f"{server.url}/v1", **options) as first,
        anthropic.Anthropic(base_url=server.url, **options) as second,
    ):
        yield first, second


def tokens(server, messages, **fields):
    return ok(server, "/tokenize", {"messages": messages} | fields)["tokens"]


def choices(server, body):
    return ok(server, CHAT, body)["choices"]


@pytest.mark.parametrize("model", FAMILIES)
def test_the_prompt_is_that_of_transformers(server, processors, model):
    messages = [{"role": "system", "content": "Be brief."}, *user(chat_parts(PARTS))]
    messages += [{"role": "assistant", "content": "No."}]
    messages += user(chat_parts([encode(drawing(9, 200), "WEBP"), WIDE]))
    wanted = inputs_of(processors[model], messages).input_ids[0].tolist()
    assert tokens(server, messages, model=model) == wanted
    reply = ok(server, CHAT, chat(messages=messages, model=model, return_token_ids=True))
    assert (reply["prompt_token_ids"], reply["usage"]["prompt_tokens"]) == (wanted, len(wanted))


def test_images_get_the_processors_template_where_the_tokenizer_has_another(
    folder, processors, tmp_path
):
    """As in Qwen2.5-VL, where only the tokenizer's knows tools."""
    model = shutil.copytree(folder / FAMILIES[0], tmp_path / "model")
    seeing = (model / "chat_template.jinja").read_text()
    (model / "chat_template.json").write_text(json.dumps({"chat_template": seeing}))
    shutil.copy(ROOT / "tests/e2e/tool_templates/hermes.jinja", model / "chat_template.jinja")
    processor = AutoProcessor.from_pretrained(model)
    tools = [{"type": "function", "function": {"name": "look"}}]
    with Server(model) as server:
        messages = user(chat_parts(PARTS))
        assert tokens(server, messages) == inputs_of(processor, messages).input_ids[0].tolist()
        text = processor.tokenizer.apply_chat_template(
            user("a"), add_generation_prompt=True, tokenize=False
        )
        assert ok(server, "/detokenize", {"tokens": tokens(server, user("a"))})["prompt"] == text
        [choice] = choices(server, chat(WIDE, tools=tools, tool_choice="required", max_tokens=80))
        assert choice["message"]["tool_calls"][0]["function"]["name"] == "look"


def test_every_api_gives_the_same_answer_and_count(server, clients):
    oai, claude = clients
    ask = {"model": FAMILIES[0], "temperature": 0}
    reply = oai.chat.completions.create(
        messages=user(chat_parts(PARTS)), max_tokens=6, logprobs=True, **ask
    )
    text, count = reply.choices[0].message.content, reply.usage.prompt_tokens
    logprobs = np.float32([token.logprob for token in reply.choices[0].logprobs.content]).tolist()

    asked = {"input": user(input_parts(PARTS)), "model": ask["model"]}
    include = ["message.output_text.logprobs"]
    response = oai.responses.create(max_output_tokens=6, include=include, **asked | ask)
    assert (response.output_text, response.usage.input_tokens) == (text, count)
    assert (
        np.float32([t.logprob for t in response.output[0].content[0].logprobs]).tolist() == logprobs
    )
    assert oai.responses.input_tokens.count(**asked).input_tokens == count

    asked = {"messages": user(blocks_of(PARTS)), "model": ask["model"]}
    with claude.messages.stream(max_tokens=6, extra_body={"temperature": 0}, **asked) as stream:
        assert stream.get_final_text() == text
    assert claude.messages.count_tokens(**asked).input_tokens == count

    request = grpc_chat(*PARTS[:-1], Url(data_url(TALL)))
    choice = server.stub.Generate(request).choices[0]
    assert (choice.text, [token.logprob for token in choice.logprobs]) == (text, logprobs)
    assert len(server.stub.Tokenize(pb.TokenizeRequest(chat=request.chat)).token_ids) == count


def test_a_picture_may_be_a_tools_result_or_come_from_a_stored_response(server, clients):
    oai, claude = clients
    ask = {"model": FAMILIES[0], "temperature": 0, "max_output_tokens": 6}
    function = {"name": "look", "arguments": "{}"}
    messages = user(chat_parts([TALL, "And?"]))
    first = oai.responses.create(input=user(input_parts([TALL, "And?"])), **ask)
    called = {"role": "assistant", "content": first.output_text}
    messages += [called | {"tool_calls": [{"id": "a", "type": "function", "function": function}]}]
    messages += [{"role": "tool", "tool_call_id": "a", "content": chat_parts(["Here", WIDE])}]
    reply = ok(server, CHAT, chat(messages=messages))
    wanted = reply["choices"][0]["message"]["content"], reply["usage"]["prompt_tokens"]

    items = [{"type": "function_call", "call_id": "a"} | function]
    items += [
        {"type": "function_call_output", "call_id": "a", "output": input_parts(["Here", WIDE])}
    ]
    second = oai.responses.create(input=items, previous_response_id=first.id, **ask)
    assert (second.output_text, second.usage.input_tokens) == wanted

    use = {"type": "tool_use", "id": "a", "name": "look", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": blocks_of(["Here", WIDE])}
    turns = user(blocks_of([TALL, "And?"]))
    turns += [called | {"content": [*blocks_of([first.output_text]), use]}, *user([result])]
    message = claude.messages.create(
        model=ask["model"], messages=turns, max_tokens=6, extra_body={"temperature": 0}
    )
    usage = message.usage
    assert (message.content[0].text, usage.input_tokens + usage.cache_read_input_tokens) == wanted


def test_each_field_works_with_pictures_alone_and_in_a_crowd(server):
    tool = {"type": "function", "function": {"name": "look"}}
    kinds = [
        {"n": 3, "temperature": 1, "seed": 5},
        {"prompt_logprobs": 2, "max_tokens": 0},
        {"structured_outputs": {"regex": "(yes|no)!"}},
        {"tools": [tool], "tool_choice": "required", "max_tokens": 80, "seed": 1},
        {"truncate_prompt_tokens": 70},
    ]
    bodies = [chat(encode(drawing(60, 40, i)), WIDE, **kind) for i, kind in enumerate(kinds * 2)]

    def answer(body):
        reply = ok(server, CHAT, body)
        return reply["choices"], reply.get("prompt_logprobs")

    alone = [answer(body | {"cache_salt": f"alone {i}"}) for i, body in enumerate(bodies)]
    with ThreadPoolExecutor(len(bodies)) as pool:
        assert list(pool.map(answer, bodies)) == alone
    sampled, scored, formatted, calling = alone[:4]
    assert len({str(choice["logprobs"]) for choice in sampled[0]}) == 3
    assert len(scored[1]) == len(tokens(server, bodies[1]["messages"]))
    assert formatted[0][0]["message"]["content"] in ("yes!", "no!")
    assert calling[0][0]["message"]["tool_calls"][0]["function"]["name"] == "look"
    assert all(one != other for one, other in zip(alone[:4], alone[5:9], strict=True))


def test_truncation_drops_a_picture_whole_and_never_decodes_it(server, processors):
    body = chat(declaring("PNG", 70, 30), "or", TALL, return_token_ids=True)
    ids = tokens(server, body["messages"])
    start = ids.index(processors[FAMILIES[0]].image_token_id)
    end = ids.index(processors[FAMILIES[0]].vision_end_token_id)
    assert call(server, CHAT, body | {"truncate_prompt_tokens": len(ids) - start})[0] == 400
    for kept in (len(ids) - start - 1, len(ids) - end):
        reply = ok(server, CHAT, body | {"truncate_prompt_tokens": kept})
        assert reply["prompt_token_ids"] == ids[end:]


def test_text_that_spells_a_placeholder_never_takes_a_pictures_vectors(server, folder, processors):
    for model, processor in processors.items():
        spelt = "".join(processor.tokenizer.all_special_tokens)
        plain, typed = (
            tokens(server, user(chat_parts([text, WIDE, text])), model=model)
            for text in ("a" * len(spelt), spelt)
        )
        assert typed.count(processor.tokenizer.image_token_id) == plain.count(3) > 0
        assert len(typed) == len(plain)
    with Server(folder / FAMILIES[0], "--allow-special-tokens") as server:
        status, reply = call(server, CHAT, chat("<|image_pad|>", WIDE))
        assert status == 400 and "cannot spell the image token" in reply["error"]["message"]


def refusals(server, *parts):
    """Each API's message about the second part, after the name that it has there."""
    bodies = {
        CHAT: (chat(*parts), "messages[0].content[1].image_url"),
        "/v1/responses": ({"input": user(input_parts(parts))}, "input[0].content[1].image_url"),
        "/v1/messages": (
            {"messages": user(blocks_of(parts)), "max_tokens": 1},
            "messages[0].content[1].source",
        ),
    }
    found = set()
    for path, (body, name) in bodies.items():
        for stream in (False, True):
            status, reply = call(server, path, body | {"stream": stream})
            error = reply["error"]
            assert (status, error.get("param", name)) == (400, name)
            assert error["message"].startswith(name) and len(error["message"]) < 300
            found.add(error["message"].removeprefix(name))
    with pytest.raises(grpc.RpcError) as caught:
        server.stub.Generate(grpc_chat(*parts))
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    return found | {caught.value.details().removeprefix("chat.messages[0].parts[1]")}


@pytest.mark.parametrize(
    ("part", "why"),
    [
        (b"", "is not a PNG, JPEG or WebP"),
        (encode(drawing(9, 9), "GIF"), "is not a PNG, JPEG or WebP"),
        (WIDE[:-40], "is a broken PNG"),
        (declaring("PNG", 70, 30), "is a broken PNG"),  # Only its decoding shows that.
        (encode(drawing(900, 1)), "200"),
        (Url("data:image/png;base64," + "*" * MIB), "is not valid base64"),
        (Url("data:image/png," + "a" * MIB), "must start like"),
        (Url("a" * MIB), 'must start with "data:"'),
        (Url("photo.png"), "must be a data:, http:, https: or file: URL"),
    ],
    ids=lambda value: value if type(value) is str else "",
)
def test_a_bad_picture_is_named_in_each_api(server, part, why):
    [message] = refusals(server, TALL, part, "Why?")
    assert why in message
    eventually(server.idle)


def test_what_a_part_asks_for_is_done_or_refused(server):
    def part(**members):
        return chat(messages=user([{"type": "image_url", "image_url": data_url(WIDE)} | members]))

    wanted = choices(server, chat(WIDE))
    for members in ({}, {"image_url": {"url": data_url(WIDE, "image/gif"), "detail": "low"}}):
        assert choices(server, part(**members)) == wanted
    for members, name in [
        ({"max_pixels": 9}, ".max_pixels"),
        ({"file_id": "a"}, ".file_id"),
        ({"detail": "fine"}, ".detail"),
        ({"image_url": {"url": "", "crop": 1}}, ".image_url.crop"),
        ({"type": "video_url"}, ""),
    ]:
        status, reply = call(server, CHAT, part(**members))
        assert (status, reply["error"]["param"]) == (400, f"messages[0].content[0]{name}")
    error = call(server, CHAT, chat(WIDE, model="blind"))[1]["error"]
    assert (
        error["code"] == "unsupported_by_model" and "is an image, and the model" in error["message"]
    )


def test_the_operators_limits(folder, processors):
    limits = ["--max-images=2", "--max-image-bytes=9000", "--max-image-pixels=2100"]
    with Server(folder / FAMILIES[0], *limits) as server:
        assert choices(server, chat(WIDE.ljust(9000, b"\0"), TALL))
        assert refusals(server, "a", WIDE.ljust(9001, b"\0")) == {
            " is larger than --max-image-bytes, which is 9000"
        }
        assert refusals(server, "a", encode(Image.new("1", (11, 191)))) == {
            " has 11 x 191 pixels, and --max-image-pixels is 2100"
        }
        error = call(server, CHAT, chat(WIDE, WIDE, WIDE))[1]["error"]["message"]
        assert error == "messages[0].content[2].image_url is image 3 of 3, and --max-images is 2"
    with Server(folder / FAMILIES[0], "--max-images=0") as server:
        assert refusals(server, "a", WIDE) == {" is image 1 of 1, and --max-images is 0"}


def test_a_small_file_that_declares_a_huge_picture_costs_no_memory(folder, processors):
    with Server(folder / FAMILIES[0]) as server:
        assert choices(server, chat(WIDE))
        before = peak_bytes(server)
        for kind, side in [("PNG", 2**31 - 1), ("PNG", 60_000), ("JPEG", 65_500), ("WEBP", 16_383)]:
            [message] = refusals(server, "a", declaring(kind, side, side))
            assert message.startswith(f" has {side} x {side} pixels")
        # Each of these is allowed, and would take 147 MB.
        for kind in FORMATS:
            large = declaring(kind, 7000, 7000)
            error = call(server, CHAT, chat(*[large] * 9))[1]["error"]
            assert re.match(r".*content\[8\].* 400000000 pixels in all", error["message"])
            error = call(server, CHAT, chat(large, "a" * 1024))[1]["error"]
            assert error["code"] == "context_length_exceeded"
            assert tokens(server, chat(large)["messages"])
        print(f"the peak grew by {(peak_bytes(server) - before) / MIB:.1f} MiB")
        assert peak_bytes(server) - before < 16 * MIB


def test_a_photo_that_fills_the_body_takes_about_the_memory_of_any_such_body(folder, processors):
    noise = np.random.default_rng(0).integers(0, 256, (750, 1000, 3), np.uint8)
    photo = encode(Image.fromarray(noise).resize((4000, 3000)), "JPEG", quality=95)
    photo = photo.ljust(12 * MIB - 1000, b"\0")
    # In a server of its own, since one thread cannot reuse what another has freed.
    with Server(folder / FAMILIES[0]) as server:
        assert tokens(server, user("a"), user="a" * (16 * MIB - 1000))
        of_text = peak_bytes(server)
    with Server(folder / FAMILIES[0]) as server:
        assert tokens(server, chat(photo)["messages"])
        print(f"the peak is {(peak_bytes(server) - of_text) / MIB:.1f} MiB above that of text")
        assert peak_bytes(server) - of_text < 2 * 16 * MIB
        wanted = server.stub.Generate(grpc_chat(WIDE))
        text = choices(server, chat(photo))[0]["message"]["content"]
        reply = server.stub.Generate(grpc_chat(photo.ljust(16 * MIB - 1000, b"\0")))
        assert reply.choices[0].text == text and reply.choices != wanted.choices


def test_a_batch_is_answered_and_verified_by_its_pictures(server, folder, tmp_path):
    requests, results = tmp_path / "requests.jsonl", tmp_path / "results.jsonl"

    def write(*files):
        requests.write_text("".join(json.dumps(chat(file, "What?")) + "\n" for file in files))

    write(WIDE, TALL)
    assert run("batch", folder / FAMILIES[0], requests, results).returncode == 0
    lines = [json.loads(line)["response"]["body"] for line in results.read_text().splitlines()]
    wanted = [choices(server, chat(file, "What?")) for file in (WIDE, TALL)]
    assert sorted(str(line["choices"]) for line in lines) == sorted(map(str, wanted))
    assert run("verify", folder / FAMILIES[0], requests, results).returncode == 0
    write(encode(drawing(70, 30, seed=1)), TALL)
    assert run("verify", folder / FAMILIES[0], requests, results).returncode == 1
