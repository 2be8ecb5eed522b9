"""The page at /, in a real browser. Each tab must end with no script error or foreign request."""

import contextlib
import json
import math
import re
import signal
import socket

import pytest

import checkpoints
from browser import Tab, chromium, expect, finished
from daemons import SPARE_PORTS, daemon, get, program
from http_calls import ok
from paths import SARDINE
from reciters import END, save_reciter
from scrape import Scrape
from server import Server, eventually

THOUGHT = "<b>Hm</b>, <script>document.title='run'</script>"
MARKUP = "<img src=http://rebound.example/x onerror=document.title='run'> &amp; <a href=/y>é</a>\n"
ARGUMENTS = '{"port": "<i>Faro</i>"}'
CALL = f'\n{{"name": "high_water", "arguments": {ARGUMENTS}}}\n'
CALL_TOKENS = ["<tool_call>", CALL[:-9], CALL[-9:], "</tool_call>"]
MARKED_NAME = "<u>a&b?</u>"
# What the texts above would make if they were taken for markup.
ELEMENTS = "#transcript :is(a, b, img, script), .arguments i, u"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    def save(*phrases, **sizes):
        return save_reciter(tmp_path_factory.mktemp("reciter"), phrases, **sizes)

    return {
        "talker": save("<think>", THOUGHT, "</think>", MARKUP, END),
        "caller": save("<think>", THOUGHT, "</think>", "Let me look.", *CALL_TOKENS, END),
        # It is wide, so that it takes minutes to fill its context.
        "endless": save(" tick", " tock", intermediate_size=100_000),
    }


@pytest.fixture(scope="module")
def server(models, tiny_model, tmp_path_factory):
    """The first two models cannot chat."""
    encoder = checkpoints.save_encoder(checkpoints.random_encoder(), tmp_path_factory.mktemp("e"))
    served = {"encoder": encoder, MARKED_NAME: tiny_model} | models
    with Server(*(f"{name}={folder}" for name, folder in served.items())) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    with contextlib.ExitStack() as tabs:
        yield lambda url, **options: tabs.enter_context(
            contextlib.closing(Tab(browser, f"{url}/", **options))
        )


@pytest.fixture
def tab(visit, server):
    return visit(server.url)


def test_the_models_text_stays_text_and_its_thinking_is_apart(tab):
    expect(tab.field("Model")).to_have_value("talker")
    reply = tab.ask(MARKUP)
    assert tab(".user").text_content() == reply.locator(".answer").text_content() == MARKUP
    assert reply.locator(".thinking .text").text_content() == THOUGHT
    reply.locator(".tokens summary").click()
    reply.get_by_role("option").nth(1).click()
    expect(reply.locator(".chosen")).to_contain_text("<b>Hm</b>")
    assert tab(ELEMENTS).count() == 0 and tab.page.title() == "Sardine"


def test_the_policy_stops_markup_and_foreign_requests_whatever_a_script_does(tab, server):
    with pytest.raises(Exception, match="TrustedHTML"):
        tab.page.evaluate("document.body.innerHTML = '<b>'")
    foreign = f"http://rebound.example:{server.http_port}/health"
    fetched = "url => fetch(url, {mode: 'no-cors'}).then(() => true, () => false)"
    assert not tab.page.evaluate(fetched, foreign)
    assert tab.page.evaluate(fetched, f"{server.url}/health")
    assert any("connect-src" in fault for fault in tab.faults)
    tab.faults.clear()


def test_the_history_and_the_settings_are_sent_until_a_new_chat(tab):
    tab.ask("One")
    assert tab.last_chat().keys().isdisjoint({"temperature", "top_p", "max_tokens", "seed"})
    numbers = {"temperature": 0, "top_p": 0.5, "max_tokens": 1, "seed": 7, "top_logprobs": 2}
    tab.configure(system="Be brief.", reasoning_effort="low", **numbers)
    reply = tab.ask("Two")
    expect(reply).to_contain_text("seed 7 · cut off at the token limit")
    assert (numbers | {"reasoning_effort": "low"}).items() <= tab.last_chat().items()
    assert tab.last_chat()["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "One"},
        {"role": "assistant", "content": MARKUP, "reasoning_content": THOUGHT},
        {"role": "user", "content": "Two"},
    ]
    tab.button("New chat").click()
    tab.ask("Three")
    assert [turn["content"] for turn in tab.last_chat()["messages"]] == ["Be brief.", "Three"]
    assert tab(".reply").count() == 1


def test_a_call_is_shown_apart_and_its_result_goes_back(tab):
    tab.choose("caller")
    tab.configure()
    tab.button("Example tool").click()
    reply = tab.ask("When?")
    assert reply.locator(".answer").text_content() == "Let me look."
    expect(reply.locator(".call h2")).to_have_text("Tool call high_water")
    assert json.loads(reply.locator(".arguments").text_content()) == json.loads(ARGUMENTS)
    assert tab(ELEMENTS).count() == 0
    expect(tab.button("Send")).to_be_disabled()

    # A result that the server refuses can be sent again.
    tab.field("Result of high_water").fill("14:05")
    tab.configure(max_tokens=10**9)
    tab.button("Send results").click()
    expect(finished(tab(".reply").nth(1))).to_contain_text("Error:")
    tab.configure(max_tokens="", tool_choice="none")
    tab.button("Send results").click()
    expect(finished(tab(".reply").nth(2)).locator(".answer")).to_contain_text("Let me look.")
    _, called, result = tab.last_chat()["messages"]
    [call] = called["tool_calls"]
    assert result == {"role": "tool", "tool_call_id": call["id"], "content": "14:05"}
    expect(tab.button("Send")).to_be_enabled()


def test_a_call_that_is_cut_short_asks_for_no_result(tab):
    tab.choose("caller")
    tab.configure(max_tokens=6)
    tab.button("Example tool").click()
    reply = tab.ask("When?")
    expect(reply).to_contain_text("cut off")
    assert reply.locator(".call").count() == 1 and reply.locator("textarea").count() == 0
    tab.ask("Again")
    assert "tool_calls" not in tab.last_chat()["messages"][1]


def test_each_token_has_the_probabilities_that_the_api_gives(tab, server):
    reply = tab.ask("Hello")
    body = tab.last_chat() | {"stream": False, "stream_options": None}
    entries = ok(server, "/v1/chat/completions", body)["choices"][0]["logprobs"]["content"]
    reply.locator(".tokens summary").click()
    assert reply.get_by_role("option").count() == len(entries) >= 4
    for entry in entries:
        shown = reply.locator(".alternatives td:last-child").all_text_contents()
        wanted = [100 * math.exp(top["logprob"]) for top in entry["top_logprobs"]]
        assert shown == [f"{p:.1f}%" if p >= 0.1 else "<0.1%" for p in wanted] and len(shown) == 5
        chosen = entry["token"].replace("\n", "↵").replace(" ", "·")
        assert reply.locator(".chosen th").text_content() == chosen
        reply.get_by_role("listbox").press("ArrowRight")


def test_a_long_replys_tokens_come_a_thousand_at_a_time(tab):
    tab.choose("endless")
    tab.configure(max_tokens=1200)
    reply = tab.ask("Go")
    assert reply.locator(".answer").text_content() == " tick tock" * 600
    expect(reply.locator(".thinking")).to_be_hidden()
    reply.get_by_text("Probabilities of 1,200 tokens").click()
    assert reply.locator("[role=option]").count() == 1000
    reply.locator(".tokens button").click()
    assert reply.locator("[role=option]").count() == 1200
    expect(reply.locator(".tokens button")).to_be_hidden()


@pytest.mark.parametrize("how", ["Stop", "Escape", "New chat"])
def test_a_reply_streams_until_it_is_stopped(tab, server, how):
    def interrupted():
        return Scrape(server)("sardine_key_requests_total", outcome="interrupted")

    before = interrupted()
    tab.choose("endless")
    tab.configure(max_tokens=150_000)
    reply = tab.send("Go")
    expect(reply.locator(".answer")).to_contain_text("tick tock tick")
    tab.field("Message").press(how) if how == "Escape" else tab.button(how).click()
    if how != "New chat":
        expect(reply).to_contain_text("Stopped")
    kept = [] if how == "New chat" else ["Go", reply.locator(".answer").text_content()]

    eventually(lambda: interrupted() == before + 1)
    tab.configure(max_tokens=1)
    tab.ask("Next")
    assert [turn["content"] for turn in tab.last_chat()["messages"]] == [*kept, "Next"]


def test_a_refusal_is_shown_and_its_message_comes_back(tab):
    tab.configure(tools=json.dumps([{"type": "<b>x</b>"}]))
    expect(tab.ask("Hello").get_by_role("alert")).to_contain_text("tools[0]")
    expect(tab.field("Message")).to_have_value("Hello")
    assert tab(ELEMENTS).count() == 0

    tab.configure(tools="[{")
    tab("#settings > summary").click()
    tab.button("Send").click()
    expect(tab("[name=tools]:invalid")).to_be_focused()
    assert tab(".reply").count() == 1

    tab.configure(tools="")
    tab.ask("Hello")
    assert tab.last_chat()["messages"] == [{"role": "user", "content": "Hello"}]


DRAWN = """columns => columns.map(column => {
  const sizes = (selector) => [...column.querySelectorAll(selector)]
    .reduce((sum, block) => sum + Number(block.style.getPropertyValue("--tokens")), 0);
  return [".prefill", ".decode", ".accepted", ".rejected", ".unlisted", ".padding"].map(sizes);
})"""


def sizes_of(step):
    """What DRAWN should find for it."""
    pieces = step["pieces"]
    known = [
        sum(p["tokens"] - p.get("drafted", 0) for p in pieces if p["kind"] == kind)
        for kind in ("prefill", "decode")
    ]
    drafted, accepted = (sum(p.get(name, 0) for p in pieces) for name in ("drafted", "accepted"))
    unlisted = step["tokens"] - sum(piece["tokens"] for piece in pieces)
    return [*known, accepted, drafted - accepted, unlisted, step["padding_avoided"]]


@pytest.mark.parametrize("model", ["endless", "encoder"])
def test_a_crowd_is_drawn_as_it_was_packed(tab, server, model):
    tab.choose(model)
    before = max((s["number"] for s in ok(server, f"/steps?model={model}")["steps"]), default=0)
    tab.button("Send a crowd").click()
    expect(tab.button("Send a crowd")).to_be_enabled()
    expect(tab("#crowd-error")).to_be_empty()
    assert sum(sent.method == "POST" for sent in tab.requests) == 4

    def all_are_drawn():
        steps = ok(server, f"/steps?model={model}")["steps"][-64:]
        return tab("#timeline > div").evaluate_all(DRAWN) == list(map(sizes_of, steps)) and steps

    steps = eventually(all_are_drawn)
    assert any(step["padding_avoided"] for step in steps if step["number"] > before)
    ragged = max(reversed(steps), key=lambda step: step["padding_avoided"])
    expect(tab("#step-caption")).to_contain_text(f"Step {ragged['number']}:")
    assert tab("#step-rows > div").count() == ragged["sequences"]
    tab.field("Recent steps").press("Home")
    expect(tab("#step-caption")).to_contain_text(f"Step {steps[0]['number']}:")


def test_it_says_why_a_model_cannot_chat(tab, visit, no_model):
    for model, reason in [("encoder", "It can embed"), (MARKED_NAME, "--chat-template")]:
        tab.choose(model)
        expect(tab("#notice")).to_contain_text(re.compile(f"{re.escape(model)} cannot.*{reason}"))
        expect(tab.field("Message")).to_be_disabled()
    assert tab(ELEMENTS).count() == 0
    expect(visit(no_model.url)("#notice")).to_contain_text("--no-model")


def test_it_asks_for_the_key_and_again_when_that_is_revoked(visit, models, tmp_path):
    keys = tmp_path / "keys"
    keys.write_text("first-key\n")
    with Server(models["talker"], "--api-key-file", keys) as server:
        tab = visit(server.url)
        for key, error in [("wrong", "^$"), ("first-key", "^Error:")]:
            expect(tab("#key-error")).to_have_text(re.compile(error))
            expect(tab.field("API key")).to_be_focused()
            tab.field("API key").fill(key)
            tab.page.keyboard.press("Enter")
        assert tab.ask("Hello").locator(".answer").text_content() == MARKUP
        expect(tab("#timeline .prefill")).to_have_count(1)
        stored = "localStorage.length + sessionStorage.length + document.cookie.length"
        assert tab.page.evaluate(stored) == 0
        assert not any("first-key" in sent.url for sent in tab.requests)

        keys.write_text("second-key\n")
        server.process.send_signal(signal.SIGHUP)
        tab.field("API key").fill("second-key")
        tab.button("Connect").click()
        # The earlier steps are now another key's.
        expect(tab("#timeline .unlisted").first).to_be_visible()
        assert tab("#timeline .prefill").count() == 0
        assert tab.ask("Again").locator(".answer").text_content() == MARKUP


def test_it_waits_while_the_model_loads_and_outlives_the_server(visit, models, tmp_path):
    port = next(SPARE_PORTS)

    def serving(model, **variables):
        command = [SARDINE, "serve", model, "--device=cpu", "--grpc-port=0", f"--http-port={port}"]
        return daemon(command, tmp_path, lambda: get(port, "/")[0] == 200, **variables)

    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{silent_hub.getsockname()[1]}"}
        with serving("org/tiny", HF_HUB_CACHE=str(tmp_path), HF_HUB_OFFLINE="0", **hub):
            tab = visit(f"http://127.0.0.1:{port}")
            expect(tab("#notice")).to_contain_text("still loading")
            expect(tab.field("Message")).to_be_disabled()
    with serving(models["endless"]):
        tab.configure(max_tokens=150_000)
        reply = tab.send("Go")
        expect(reply).to_contain_text("tick")
        expect(tab("#notice")).to_be_empty()
    expect(reply.get_by_role("alert")).to_contain_text("connection was lost")
    expect(tab("#notice")).to_contain_text("cannot be reached")


PROXY = """
defaults
    mode http
    timeout connect 2m
    timeout client 2m
    timeout server 2m
listen prefixed
    bind 127.0.0.1:{port}
    http-request deny deny_status 404 unless {{ path_beg /a/llm/ }}
    http-request replace-path /a/llm(/.*) \\1
    http-request deny deny_status 404 if {{ path /steps /health }}
    server sardine 127.0.0.1:{behind}
"""


def test_it_works_behind_a_proxy_with_a_prefix_that_hides_some_routes(visit, server, tmp_path):
    port = next(SPARE_PORTS)
    (tmp_path / "proxy.cfg").write_text(PROXY.format(port=port, behind=server.http_port))
    command = [program("haproxy"), "-f", tmp_path / "proxy.cfg"]
    with daemon(command, tmp_path, lambda: get(port, "/")[0] == 404):
        tab = visit(f"http://127.0.0.1:{port}/a/llm")
        assert tab.ask("Hello").locator(".answer").text_content() == MARKUP
        expect(tab("#steps-error")).to_contain_text("404")
        assert tab("header img").evaluate("image => image.naturalWidth") > 0


def test_it_opens_under_a_name_only_if_that_is_allowed(visit, server, models):
    refused = visit(f"http://rebound.example:{server.http_port}")
    expect(refused("body")).to_contain_text("host_not_allowed")
    with Server(models["talker"], "--allowed-hosts=rebound.example") as named:
        tab = visit(f"http://rebound.example:{named.http_port}")
        assert tab.ask("Hello").locator(".answer").text_content() == MARKUP


def test_without_scripts_it_says_so(visit, server):
    tab = visit(server.url, java_script_enabled=False)
    expect(tab("#no-scripts")).to_be_in_viewport(ratio=1)


def test_the_keyboard_alone_reaches_everything_and_each_control_has_a_name(tab):
    keyboard = tab.page.keyboard
    expect(tab.field("Message")).to_be_focused()
    for key in ["a", "Shift+Enter", "b", "Enter"]:
        keyboard.press(key)
    finished(tab(".reply"))
    assert tab.last_chat()["messages"][0]["content"] == "a\nb"

    controls = tab(":is(button, input, select, textarea, summary, [tabindex]):visible")
    for _ in range(60):
        keyboard.press("Tab")
        if tab("details:not([open]) > summary:focus").count():
            keyboard.press("Enter")
        tab.page.evaluate("document.activeElement.dataset.reached = ''")
    assert tab("details:not([open])").count() == 0 and controls.count() > 15
    assert controls.and_(tab(":not([data-reached])")).count() == 0
    roles = "button|textbox|combobox|spinbutton|listbox"
    assert not re.findall(rf"- (?:{roles})(?! \")", tab("body").aria_snapshot())


@pytest.mark.parametrize("width", [320, 900])
def test_nothing_sticks_out_of_a_narrow_screen(visit, server, width):
    tab = visit(server.url, viewport={"width": width, "height": 640})
    tab.choose("caller")
    tab.configure()
    tab.button("Example tool").click()
    tab.ask("w" * 300).locator(".tokens summary").click()
    overflows = "nodes => nodes.filter(node => node.scrollWidth > node.clientWidth).length"
    assert tab("html, #transcript, aside").evaluate_all(overflows) == 0


def test_it_follows_the_systems_light_or_dark(tab):
    def brightness(name):
        colour = tab("body").evaluate(f"body => getComputedStyle(body).{name}")
        return sum(map(int, re.findall(r"\d+", colour))) / 765

    assert brightness("color") < 0.2 < 0.8 < brightness("backgroundColor")
    tab.page.emulate_media(color_scheme="dark")
    assert brightness("backgroundColor") < 0.2 < 0.8 < brightness("color")
