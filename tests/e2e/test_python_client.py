"""The Python client, installed from its sdist, gives what the generated stubs give."""

import asyncio
import importlib.metadata
import inspect
import json
import pickle
import re
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import grpc
import ml_dtypes
import numpy as np
import pytest
import torch
from openai.types.chat import ChatCompletionFunctionTool, ChatCompletionMessage
from transformers import AutoModelForSequenceClassification, AutoModelForTokenClassification

import certificates
import checkpoints
import vectors
from attention_calls import attend, pack
from http_calls import ok
from outside import pip, succeed
from paths import ROOT
from scrape import Scrape
from server import PATIENCE, Server, attention_pb, eventually, pb, run

Code = grpc.StatusCode
ENDLESS = {"max_tokens": 150_000, "ignore_eos": True}
GREEDY = {"max_tokens": 8, "ignore_eos": True, "temperature": 0}
MESSAGES = [{"role": "user", "content": "Hello"}]
TEMPLATE = (
    "{{ mood }}{% for m in messages %}"
    "{{ m.reasoning_content }}<{{ m.role }}>{{ m.content }}{% endfor %}"
)
# Not in alphabetical order, which a reply would show.
TIDE = {
    "type": "object",
    "properties": {"port": {"const": "Kōbe"}, "day": {"const": 2}},
    "required": ["port", "day"],
    "additionalProperties": False,
}
TOOLS = [{"name": "tide", "description": "High water.", "parameters": TIDE}, {"name": "time"}]


@pytest.fixture(scope="module")
def sardine(tmp_path_factory):
    """The package."""
    folder = tmp_path_factory.mktemp("client")
    build = [sys.executable, "-m", "hatchling", "build", "--target=sdist", f"--directory={folder}"]
    succeed(*build, cwd=ROOT / "clients/python")
    pip("install", "--target", folder / "site", *folder.glob("*.tar.gz"))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder / "site")
        yield importlib.import_module("sardine_client")


@pytest.fixture(scope="module")
def server(tiny_model, tmp_path_factory):
    template = tmp_path_factory.mktemp("template") / "template.jinja"
    template.write_text(TEMPLATE)
    with Server(tiny_model, "--chat-template", template) as server:
        yield server


class Awaited:
    """An AsyncClient behind Client's interface, so that the same tests hold both."""

    def __init__(self, kind, *args, **options):
        async def make():
            return kind(*args, **options)

        self._runner = asyncio.Runner()
        self._client = self._runner.run(make())

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()
        self._runner.close()

    def __getattr__(self, name):
        def call(*args, **options):
            result = getattr(self._client, name)(*args, **options)
            return self._each(result) if inspect.isasyncgen(result) else self._wait(result)

        return call

    def _wait(self, awaitable):
        return self._runner.get_loop().run_until_complete(awaitable)

    def _each(self, stream):
        try:
            while delta := self._wait(anext(stream, None)):
                yield delta
        finally:
            self._wait(stream.aclose())


@pytest.fixture(params=["blocking", "asyncio"])
def connect(request, sardine):
    def connect(address, **options):
        options = {"timeout": PATIENCE} | options
        if request.param == "blocking":
            return sardine.Client(address, **options)
        return Awaited(sardine.AsyncClient, address, **options)

    return connect


@pytest.fixture
def client(connect, server):
    with connect(server.address) as client:
        yield client


@pytest.fixture
def refusal(sardine):
    def refusal(call, *args, **options):
        with pytest.raises(sardine.Error) as caught:
            call(*args, **options)
        return caught.value

    return refusal


def flat(logprobs):
    return [(each.token_id, each.token_bytes, each.logprob, flat(each.top)) for each in logprobs]


def test_the_version_is_the_servers(sardine):
    assert importlib.metadata.version("sardine-client") == run("--version").stdout.split()[-1]


def test_every_field_of_a_request_is_an_argument(sardine):
    def fields(*messages):
        return {field.name for message in messages for field in message.DESCRIPTOR.fields}

    arguments = sardine._arguments
    generate = fields(
        pb.GenerateRequest, pb.Sampling, pb.Stopping, pb.Output, pb.Chat, pb.Constraint
    )
    groups = {"sampling", "stopping", "output", "chat", "constraint"}
    for options, wanted in [
        (arguments.ChatOptions, generate - groups - {"prompt", "tokens", "messages"}),
        (arguments.ScoreOptions, fields(pb.ScoreRequest) - {"inputs"}),
        (arguments.EmbedOptions, fields(pb.EmbedRequest) - {"inputs"}),
        (arguments.ClassifyOptions, fields(pb.ClassifyRequest) - {"inputs"}),
        (arguments.RerankOptions, fields(pb.RerankRequest) - {"query", "documents"}),
        (
            arguments.TokenizeOptions,
            fields(pb.TokenizeRequest, pb.Chat) - {"text", "chat", "messages"},
        ),
        (arguments.DetokenizeOptions, fields(pb.DetokenizeRequest) - {"token_ids"}),
        (arguments.ModelOptions, fields(pb.GetModelInfoRequest)),
        (arguments.AttendOptions, fields(attention_pb.AttendRequest) - {"q", "k", "v"}),
        (arguments.ToolChoice, fields(pb.ToolChoice)),
        (arguments.Mask, fields(attention_pb.Mask)),
    ]:
        others = {"timeout", "request_id", "headers", "parallel_tool_calls"}
        assert set(options.__annotations__) - others == wanted, options


def test_both_clients_have_the_same_methods(sardine):
    def methods(kind):
        members = inspect.getmembers(kind, inspect.isfunction)
        public = [(name, each) for name, each in members if name[0] != "_" or name == "__init__"]
        return {name: inspect.signature(method).parameters for name, method in public}

    assert methods(sardine.Client) == methods(sardine.AsyncClient)


def test_generate(client, server):
    sampling = {"temperature": 0.9, "top_k": 40, "seed": 2**63 + 1, "logit_bias": {5: 3.0}}
    want = server.generate("Sardines", 12, sampling=sampling, n=2, logprobs=3)
    got = client.generate("Sardines", max_tokens=12, ignore_eos=True, n=2, logprobs=3, **sampling)
    for ours, theirs in zip(got.choices, want.choices, strict=True):
        assert (ours.index, ours.text) == (theirs.index, theirs.text)
        assert ours.token_ids == theirs.token_ids and ours.finish_reason == "length"
        assert flat(ours.logprobs) == flat(theirs.logprobs)
    assert (got.text, got.seed) == (want.choices[0].text, sampling["seed"])
    assert (got.usage.prompt_tokens, got.usage.completion_tokens) == (8, 24)
    assert got.system_fingerprint == want.system_fingerprint


def test_one_stop_string_is_not_taken_for_its_letters(client):
    options = GREEDY | {"logit_bias": {client.tokenize("a")[0]: 100}}
    assert client.generate("b", stop="ab", **options).text == "a" * 8
    (choice,) = client.generate("b", stop="aaa", **options).choices
    assert (len(choice.token_ids), choice.finish_reason) == (3, "stop")


def test_a_stream_adds_up_to_the_reply(client):
    whole = client.generate("Sardines", **GREEDY)
    deltas = list(client.generate_stream(np.array(client.tokenize("Sardines")), **GREEDY))
    assert "".join(delta.text for delta in deltas) == whole.text
    assert [delta.usage for delta in deltas] == [None] * (len(deltas) - 1) + [whole.usage]
    reasons = [choice.finish_reason for delta in deltas for choice in delta.choices]
    assert reasons == [None] * (len(reasons) - 1) + ["length"]


def test_chat_and_tokenize(client):
    mood = {"template_arguments": {"mood": "calm"}}
    ids = client.tokenize(MESSAGES, **mood)
    assert client.detokenize(ids) == "calm<user>Hello"
    want = client.generate(ids, **GREEDY).choices[0].token_ids
    assert client.chat(MESSAGES, **GREEDY, **mood).choices[0].token_ids == want
    deltas = client.chat_stream(MESSAGES, **GREEDY, **mood)
    assert [t for delta in deltas for choice in delta.choices for t in choice.token_ids] == want


@pytest.fixture(scope="module")
def constrainable(tmp_path_factory):
    model, models = checkpoints.random_model(max_position_embeddings=4096), []
    for name, template in ("plain", TEMPLATE), ("thinking", TEMPLATE + "<think>"):
        folder = checkpoints.save_with_eos(model, tmp_path_factory.mktemp(name))
        (folder / "chat_template.jinja").write_text(template)
        models.append(f"{name}={folder}")
    with Server(*models) as server:
        yield server


@pytest.fixture
def assistant(connect, constrainable):
    with connect(constrainable.address) as client:
        yield client


def test_constraints(assistant, refusal):
    def text(max_tokens=200, **constraint):
        return assistant.generate("a", seed=1, max_tokens=max_tokens, **constraint).text

    assert list(json.loads(text(json_schema=TIDE)).items()) == [("port", "Kōbe"), ("day", 2)]
    assert re.fullmatch("[a-f]{5}-[0-9]", text(regex="[a-f]{5}-[0-9]", json_object=False))
    assert text(regex="") == ""
    assert text(choices=("herring", "sprat")) in ("herring", "sprat")
    assert text(1, json_object=True) == "{" != text(1)
    assert "".join(d.text for d in assistant.chat_stream(MESSAGES, choices=["é!"])) == "é!"
    assert refusal(text, choices=[]).code == Code.INVALID_ARGUMENT


def test_tool_calls_come_whole_or_in_pieces(assistant):
    several = {"mode": "required", "parallel": True}
    options = {"tools": TOOLS, "tool_choice": several, "seed": 5, "n": 16}
    choices = assistant.chat(MESSAGES, **options).choices
    assert {(choice.text, choice.finish_reason) for choice in choices} == {("", "tool_calls")}
    whole = {(choice.index, call.index): call for choice in choices for call in choice.tool_calls}
    assert len(whole) > len(choices) and {call.name for call in whole.values()} == {"tide", "time"}
    joined = {}
    for delta in assistant.chat_stream(MESSAGES, **options):
        for choice in delta.choices:
            for piece in choice.tool_calls:
                call = joined.setdefault((choice.index, piece.index), replace(piece, arguments=""))
                joined[choice.index, piece.index] = replace(
                    call, arguments=call.arguments + piece.arguments
                )
    assert joined == whole
    options["tool_choice"]["parallel"] = False
    assert {len(choice.tool_calls) for choice in assistant.chat(MESSAGES, **options).choices} == {1}


def test_a_call_and_its_result_go_back_to_the_model(assistant):
    (choice,) = assistant.chat(MESSAGES, tools=TOOLS, tool_choice={"name": "tide"}, seed=1).choices
    (call,) = choice.tool_calls
    assert json.loads(call.arguments) == {"port": "Kōbe", "day": 2}
    stored = json.loads(json.dumps(choice.message))
    assert stored["tool_calls"] == [{"id": call.id, "name": "tide", "arguments": call.arguments}]
    messages = [*MESSAGES, stored, {"role": "tool", "tool_call_id": call.id, "content": "Noon"}]
    prompt = assistant.detokenize(assistant.tokenize(messages, tools=TOOLS))
    parts = "High water.", "Hello<assistant>", '"tide"', call.arguments, "Noon"
    assert re.search(".*".join(map(re.escape, parts)), prompt, re.DOTALL)


def test_thinking_is_apart_from_the_text(assistant):
    options = GREEDY | {"logit_bias": {assistant.tokenize("m")[0]: 100}}
    (plain,) = assistant.chat(MESSAGES, **options).choices
    assert plain.message == {"role": "assistant", "content": "m" * 8}
    (thinking,) = assistant.chat(MESSAGES, model="thinking", **options).choices
    assert thinking.message == {"role": "assistant", "content": "", "reasoning_content": "m" * 8}
    assert assistant.detokenize(assistant.tokenize([thinking.message])) == "m" * 8 + "<assistant>"


def test_score(client):
    (choice,) = client.generate("Sardines", logprobs=2, **GREEDY).choices
    likely, other = client.score(
        [choice.token_ids, "xy"], context="Sardines", top_logprobs=2
    ).scores
    assert likely.logprobs == choice.logprobs and likely.greedy
    assert other.logprob == pytest.approx(sum(token.logprob for token in other.logprobs))
    assert len(other.logprobs) == 2 and not other.greedy


def test_classify(connect, tmp_path):
    kinds = {"whole": AutoModelForSequenceClassification, "tokens": AutoModelForTokenClassification}
    for name, kind in kinds.items():
        model = checkpoints.random_model("bert", kind=kind, id2label={0: "a", 1: "b", 2: "c"})
        checkpoints.save_encoder(model, tmp_path / name)
    models = [f"{name}={tmp_path / name}" for name in kinds]
    with Server(*models) as server, connect(server.address) as client:
        whole = client.classify(["Food", "Tins"], model="whole")
        tokens = client.classify_tokens(["Food", [5]], model="tokens")
    assert whole.labels == tokens.labels == ["a", "b", "c"]
    assert [scores.shape for scores in whole.scores + tokens.scores] == [(3,), (3,), (6, 3), (1, 3)]
    assert tokens.token_ids[1] == [5] and tokens.scores[0].sum(-1) == pytest.approx(1)


def test_rerank(connect, tmp_path):
    documents = ["Herring", "Sardines eat plankton", "Tins"]
    model = checkpoints.save_encoder(checkpoints.random_reranker(), tmp_path)
    with Server(model) as server, connect(server.address) as client:
        want = vectors.rerank(server, "Food", documents).topk(2)
        got = client.rerank("Food", documents, top_n=2)
    assert (got.indices, got.scores) == (want.indices.tolist(), want.values.tolist())


@pytest.fixture(scope="module")
def wide_model(tmp_path_factory):
    model = checkpoints.random_model(hidden_size=4096, head_dim=8, num_hidden_layers=1)
    return checkpoints.save(model, tmp_path_factory.mktemp("wide"))


@pytest.fixture(scope="module")
def wide(wide_model):
    with Server(wide_model) as server:
        yield server


def test_vectors_past_grpcs_default_limit_arrive(connect, wide):
    texts = [str(i) for i in range(300)]
    with connect(wide.address) as client:
        got = client.embed(texts).vectors
    assert got.shape == (300, 4096) and got.dtype == np.float32 and got.nbytes > 4 << 20
    assert np.array_equal(got, vectors.embed(wide, texts).numpy())


def test_info_and_health(client, server):
    want = server.stub.GetModelInfo(pb.GetModelInfoRequest())
    assert vars(client.info()) == {f.name: getattr(want, f.name) for f in want.DESCRIPTOR.fields}
    assert client.health()


def test_a_call_goes_to_the_model_that_it_names(connect, tiny_model, wide_model, wide, refusal):
    models = f"tiny={tiny_model}", f"wide={wide_model}"
    with Server(*models) as server, connect(server.address) as client:
        assert client.info().served_models == ["tiny", "wide"]
        assert client.info(model="wide").name == "wide"
        widths = [client.embed(["a"], model=name).vectors.shape[1] for name in ("tiny", "wide")]
        assert widths[0] < widths[1] == 4096
        (choice,) = client.generate("a", model="wide", **GREEDY).choices
        assert choice.token_ids == wide.generate("a").choices[0].token_ids
        for call, *args in [
            (client.chat, MESSAGES),
            (client.score, ["ab"]),
            (client.rerank, "a", ["b"]),
            (client.tokenize, "a"),
            (client.detokenize, [5]),
        ]:
            assert refusal(call, *args, model="other").code == Code.NOT_FOUND


def test_openais_shapes_give_the_prompt_that_they_give_over_http(client, server):
    tools = [{"type": "function", "function": tool} for tool in TOOLS]
    call = {"id": "c1", "type": "function", "function": {"name": "tide", "arguments": '{"a": 1}'}}
    call |= {"index": 0}  # As a reply that was put together from a stream has.
    reply = {"role": "assistant", "content": None, "tool_calls": [call], "refusal": None}
    reply |= {"annotations": [], "images": [], "reasoning": "Hm.", "reasoning_content": "Hm."}
    parts = [{"type": "thinking", "thinking": "So."}, {"type": "refusal", "refusal": "No."}]
    messages = [
        {"role": "user", "name": "Ann", "content": [{"type": "text", "text": t} for t in "ab"]},
        reply,
        {"role": "tool", "tool_call_id": "c1", "content": "Noon", "index": 2},
        {"role": "assistant", "content": parts},
        *MESSAGES,
    ]
    want = ok(server, "/tokenize", {"messages": messages, "tools": tools})["tokens"]
    assert client.tokenize(messages, tools=tools) == want
    messages[1] = ChatCompletionMessage.model_validate(reply)
    tools = [ChatCompletionFunctionTool.model_validate(tool) for tool in tools]
    assert client.tokenize(messages, tools=tools) == want


def test_openais_tool_choices(assistant):
    def called(**options):
        choices = assistant.chat(MESSAGES, tools=TOOLS, seed=5, n=8, **options).choices
        return {tuple(call.name for call in choice.tool_calls) for choice in choices}

    time = {"type": "function", "function": {"name": "time"}}
    assert called(tool_choice=time) == {("time",)}
    assert called(tool_choice="required", parallel_tool_calls=False) == {("tide",), ("time",)}
    assert called(tool_choice="none", max_tokens=4) == called(tool_choice="auto", max_tokens=4)


def test_a_prompts_tokens_and_their_logprobs(client):
    reply = client.generate("Good day", prompt_logprobs=2, truncate_prompt_tokens=5, **GREEDY)
    assert reply.prompt_token_ids == client.tokenize("d day")
    [score] = client.score(["d day"], top_logprobs=2).scores
    assert flat(reply.prompt_logprobs) == flat(score.logprobs)
    assert all(1 <= each.rank <= 300 for each in reply.prompt_logprobs)


def test_headers_go_with_every_call_and_a_calls_own_win(connect, tiny_model, refusal):
    headers = {"Authorization": "Bearer key", "X-Request-ID": "all"}
    with Server(tiny_model, "--api-key=key") as server:
        with connect(server.address, headers=headers) as client:
            assert list(client.generate_stream("a", **GREEDY))
            assert refusal(client.generate, "a", top_p=2).request_id == "all"
            error = refusal(client.info, headers={"authorization": "Bearer other"})
            assert error.code == Code.UNAUTHENTICATED
            assert refusal(client.embed, [], headers={"x-request-id": "one"}).request_id == "one"
        with pytest.raises(ValueError, match="both"):
            connect(server.address, headers=headers, api_key="key")


def test_a_salt_keeps_the_prefix_cache_apart(client, request):
    prompt = request.node.callspec.id * 6
    cached = [client.generate(prompt, cache_salt=s, **GREEDY).usage.cached_tokens for s in "aba"]
    assert cached[:2] == [0, 0] and cached[2] >= 32


def test_closing_a_stream_cancels_it(client, server):
    stream = client.generate_stream("a", **ENDLESS)
    next(stream)
    assert not server.idle()
    stream.close()
    eventually(server.idle)


def test_cancelling_a_task_cancels_its_call(sardine, server):
    async def main():
        async with sardine.AsyncClient(server.address) as client:
            task = asyncio.create_task(client.generate("a", **ENDLESS))
            await asyncio.to_thread(eventually, lambda: not server.idle())
            task.cancel()
            await asyncio.to_thread(eventually, server.idle)
            assert task.cancelled()

    asyncio.run(main())


def test_a_refusal_has_its_code_its_cause_and_its_id(client, refusal):
    error = pickle.loads(pickle.dumps(refusal(client.generate, "a", top_p=2, request_id="r-1")))
    assert (error.code, error.request_id) == (Code.INVALID_ARGUMENT, "r-1")
    assert re.match("INVALID_ARGUMENT: .*top_p", str(error))
    assert refusal(list, client.generate_stream([10**6])).code == Code.INVALID_ARGUMENT
    assert refusal(client.generate, "a", timeout=0.05, **ENDLESS).code == Code.DEADLINE_EXCEEDED


def test_a_server_that_is_away(connect, refusal):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with connect(f"127.0.0.1:{closed.getsockname()[1]}", retries=0) as client:
            assert not client.health()
            assert refusal(client.info).code == Code.UNAVAILABLE


def test_a_busy_server_is_tried_again(connect, tiny_model, refusal):
    def patiently():
        with connect(server.address, retries=4) as client:
            return client.generate("b", request_id="patient", **GREEDY)

    with Server(tiny_model, "--max-seqs=1", "--max-queue=0") as server:
        blocker = server.stream("a", ENDLESS["max_tokens"])
        next(blocker)
        with connect(server.address, retries=0) as client:
            assert refusal(client.generate, "b").code == Code.RESOURCE_EXHAUSTED
        with ThreadPoolExecutor() as pool:
            reply = pool.submit(patiently)
            eventually(lambda: re.search('"patient".*RESOURCE_EXHAUSTED', server.log()))
            blocker.cancel()
        assert reply.result().choices[0].token_ids == server.generate("b").choices[0].token_ids


def test_a_request_that_can_never_succeed_is_sent_once(connect, tiny_model, refusal):
    with Server(tiny_model) as server, connect(server.address, retries=4) as client:
        assert refusal(client.generate, "a", n=128, **ENDLESS).code == Code.RESOURCE_EXHAUSTED
        assert Scrape(server)("sardine_responses_total", code="RESOURCE_EXHAUSTED") == 1


def test_tls_and_keys(sardine, connect, tiny_model, tmp_path, refusal):
    def attempt(api_key="secret", **changes):
        files = {"ca": authority.cert, "certificate": own.cert, "key": own.key}
        tls = sardine.Tls(**files | changes)
        with connect(server.address, api_key=api_key, tls=tls, retries=0) as client:
            return list(client.generate_stream("a", **GREEDY))[-1].usage.completion_tokens

    authority, stranger = (certificates.make(tmp_path, name) for name in ("ca", "stranger"))
    served, own = (certificates.make(tmp_path, name, authority) for name in ("server", "client"))
    flags = [*served.flags(), "--tls-client-ca", authority.cert, "--api-key=secret"]
    with Server(tiny_model, *flags) as server:
        assert attempt() == attempt(server_name="localhost") == 8
        for key in None, "wrong":
            assert refusal(attempt, key).code == Code.UNAUTHENTICATED
        for changes in [
            {"ca": stranger.cert},
            {"ca": None},
            {"server_name": "other.invalid"},
            {"certificate": None, "key": None},
        ]:
            assert refusal(attempt, **changes).code == Code.UNAVAILABLE, changes
        for changes, cause in [
            ({"ca": own.key}, "holds no certificate"),
            ({"key": served.key}, "not a certificate and its unencrypted key"),
            ({"key": None}, "both certificate and key"),
            ({"api_key": "secret\n"}, "^api_key must be (?!.*secret)"),
        ]:
            with pytest.raises(ValueError, match=cause):
                attempt(**changes)


@pytest.mark.parametrize(
    ("call", "kind", "cause"),
    [
        (lambda c: c.generate("a", max_token=1), TypeError, "max_token"),
        (lambda c: c.generate(b"a"), TypeError, "prompt: must be text or token ids"),
        (lambda c: c.generate("a", seed=-1), ValueError, "sampling.seed"),
        (lambda c: c.generate("a", request_id="a\nb"), ValueError, "request_id"),
        (lambda c: c.chat([{"role": "user", "text": "a"}]), TypeError, r"messages\[0\].text"),
        (lambda c: c.generate("a", regex="a", choices=["a"]), TypeError, "not regex and choices"),
        (lambda c: c.generate("a", choices="ab"), TypeError, "choices.texts: must be a list"),
        (lambda c: c.generate("a", json_schema="{}"), TypeError, "json_schema: expected a dict"),
        (
            lambda c: c.chat(MESSAGES, tools=[{"type": "shell"}]),
            ValueError,
            r"tools\[0\]: its type",
        ),
        (lambda c: c.chat(MESSAGES, tools=[{"function": {"x": 1}}]), TypeError, r"tools\[0\].x"),
        (lambda c: c.chat(MESSAGES, tool_choice="any"), ValueError, "tool_choice.mode"),
        (lambda c: c.chat(MESSAGES, tool_choice={"allowed": []}), ValueError, "allows no tool"),
        (lambda c: c.chat([{"content": [{"type": "image_url"}]}]), TypeError, "content: an image"),
        (lambda c: c.chat([{"content": [{"type": "video"}]}]), ValueError, "content: a part"),
        (lambda c: c.chat([{"role": "user", "images": ["a"]}]), TypeError, r"\[0\].images"),
        (lambda c: c.generate("a", allowed_token_ids=[]), ValueError, "allowed_token_ids"),
        (
            lambda c: c.generate("a", headers={"a": "secret\n"}),
            ValueError,
            "headers: a (?!.*secret)",
        ),
        (lambda c: c.generate("a", headers={"grpc-timeout": "1S"}), ValueError, "reserved"),
        (lambda c: c.generate("a", headers={"a b": "c"}), ValueError, "headers: a name"),
        (lambda c: c.embed("one text"), TypeError, "inputs: must be a list"),
        (lambda c: c.tokenize("a", add_generation_prompt=True), TypeError, "is for messages"),
        (lambda c: c.attend(*np.zeros((3, 1, 1, 1))), TypeError, "q: its dtype is float64"),
        (lambda c: c.attend(*operands(), mask={"causal": "up"}), ValueError, "one of none, top_l"),
    ],
)
def test_an_argument_that_cannot_be_sent_is_named(client, call, kind, cause):
    with pytest.raises(kind, match=cause):
        call(client)


def operands(*shape):
    return np.random.default_rng(0).standard_normal((3, *(shape or (8, 2, 16))), np.float32)


def assert_same(got, want):
    assert np.array_equal(got.output, want[0].float().numpy())
    assert np.array_equal(got.lse, want[1].numpy())


SINKS = np.array([0.5, -1], np.float32)
DENSE = np.tri(8, dtype=bool)[::-1].copy()
AXIS = {"mask": {"neighborhood": [{"kernel": 3, "extent": 8}]}}
TILES = {"tile": {"queries": 4, "keys": 4}, "shape": [1, 1, 2, 2], "kv_num_blocks": [1, 1]}
PAGED = {"cu_seqlens_q": [0, 3, 8], "key_lengths": [3, 4], "page_size": 2}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (
            {"cu_seqlens_q": np.array([0, 5, 8]), "mask": {"causal": "bottom_right", "left": 0}},
            {"cu_seqlens_q": [0, 5, 8], "mask": {"causal": "CAUSAL_BOTTOM_RIGHT", "left": 0}},
        ),
        (
            {"sinks": SINKS.tolist(), "mask": {"dense": DENSE}},
            {"sinks": torch.tensor(SINKS), "mask": {"dense": torch.tensor(DENSE)}},
        ),
        (
            {"pack": {"form": "document_ids", "rows": np.array([[1, 1, 1, 2, 2, 3, 3, 3]])}},
            {"pack": pack([[3, 2, 3]])},
        ),
        (PAGED | {"page_table": [[2, 0], [3, 1]]}, PAGED | {"page_table": [2, 0, 3, 1]}),
        (
            {"mask": {"tiles": TILES | {"kv_indices": np.array([[[[1, 0], [0, 1]]]])}}},
            {"mask": {"tiles": TILES | {"kv_indices": [1, 0, 0, 1]}}},
        ),
        (AXIS, AXIS),
    ],
    ids=["causal", "dense", "pack", "paged", "tiles", "neighborhood"],
)
def test_attend(client, server, ours, theirs):
    arrays = operands()
    assert_same(client.attend(*arrays, **ours), attend(server, *torch.tensor(arrays), **theirs))


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_attend_takes_narrow_types(client, server, name):
    tensors = torch.tensor(operands()).to(getattr(torch, name))
    arrays = tensors.float().numpy().astype(getattr(ml_dtypes, name, name))
    assert_same(client.attend(*arrays), attend(server, *tensors))


def test_attend_takes_any_layout_and_size(client, server):
    q, k, v = arrays = operands(1200, 8, 128)
    assert q.nbytes > 4 << 20
    got = client.attend(np.asfortranarray(q), k.astype(">f4"), v, mask={"left": 1, "right": 1})
    assert_same(got, attend(server, *torch.tensor(arrays), mask={"left": 1, "right": 1}))
    assert got.output.flags.writeable


def test_attend_merges_parts(client):
    q, k, v = operands()
    merged = client.attend(q, k[:3], v[:3], merge_with=[client.attend(q, k[3:], v[3:])])
    np.testing.assert_allclose(merged.output, client.attend(q, k, v).output, atol=1e-6)
