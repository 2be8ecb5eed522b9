"""Pictures in `sardine chat`, the web page, the Python client and the manual's examples."""

import base64
import contextlib
import shutil
import sys

import pytest

from browser import Tab, chromium, expect
from http_calls import ok
from image_calls import CHAT, chat, chat_parts, user
from outside import blocks, pip, succeed
from paths import ROOT
from pictures import data_url, drawing, encode
from server import Server, environment, run
from vision_models import save_seeing_model

NAME = "HuggingFaceTB/SmolVLM-256M-Instruct"  # As in the manual.
PHOTO, CHART = encode(drawing(80, 60), "JPEG"), encode(drawing(30, 90))
GIVE_FILE = """([kind, name, type, data]) => {
    const files = new DataTransfer();
    files.items.add(new File([Uint8Array.from(atob(data), c => c.charCodeAt(0))], name, {type}));
    const options = {bubbles: true, cancelable: true, clipboardData: files, dataTransfer: files};
    const event = new (kind === "paste" ? ClipboardEvent : DragEvent)(kind, options);
    document.getElementById("message").dispatchEvent(event);
}"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clients")
    save_seeing_model("idefics3", folder / "model")
    (folder / "photo.jpg").write_bytes(PHOTO)
    (folder / "a chart.png").write_bytes(CHART)
    (folder / "broken.png").write_bytes(CHART[:20])
    return folder


@pytest.fixture(scope="module")
def server(folder, tiny_model):
    blind = shutil.copytree(tiny_model, folder / "blind")
    shutil.copy(folder / "model/chat_template.jinja", blind)
    with Server(f"{NAME}={folder / 'model'}", f"blind={blind}") as server:
        yield server


def text_of(server, body):
    return ok(server, CHAT, body)["choices"][0]["message"]["content"]


def talk(server, folder, lines, *flags):
    usual = [f"--grpc-port={server.port}", "--temperature=0", "--max-tokens=6"]
    return run("chat", *usual, *flags, input=lines, cwd=folder)


def same_lines(printed, texts):
    """A random model may write a carriage return, which Python reads as the end of a line."""
    return printed.splitlines() == "".join(f"{text}\n" for text in texts).splitlines()


def test_the_chat_command_takes_images_at_first_and_later(server, folder):
    first = text_of(server, chat(PHOTO, CHART, "One"))
    messages = [*user(chat_parts([PHOTO, CHART, "One"])), {"role": "assistant", "content": first}]
    second = text_of(server, chat(messages=messages + user(chat_parts([CHART, "Two"]))))
    flags = ["--image", "photo.jpg", "--image", data_url(CHART)]
    done = talk(server, folder, "One\n/image a chart.png \r\nTwo\n", *flags)
    assert done.returncode == 0 and same_lines(done.stdout, [first, second]), done.stderr


def test_the_chat_command_never_asks_without_an_image_that_it_was_given(server, folder):
    done = talk(server, folder, "/image none.png\nOne\n/image broken.png\nTwo\nThree\n")
    assert done.returncode == 1 and same_lines(done.stdout, [text_of(server, chat("Three"))])
    assert "turn 1 is left out: none.png" in done.stderr
    assert "turn 2 is left out: chat.messages[0].parts[0] " in done.stderr
    for lines, flags, why in [
        ("One\n", ["--image=none.png"], "--image: none.png"),
        ("/image photo.jpg\n", [], "no turn followed"),
        ("One\n", ["--image=photo.jpg", "--served-model-name=blind"], "is an image, and the"),
    ]:
        done = talk(server, folder, lines, *flags)
        assert (done.returncode, done.stdout) == (1, "") and why in done.stderr


def test_the_manuals_examples_agree(server, folder):
    pip("install", "--target", folder / "site", ROOT / "clients/python")
    codes = blocks("images.md", "python")
    path = '"image": Path("photo.jpg")'
    codes += [codes[-1].replace(path, path + ".read_bytes()")]
    codes += [
        codes[-1].replace(
            f'"image", {path}.read_bytes()',
            f'"image_url", "image_url": {{"url": "{data_url(PHOTO)}"}}',
        )
    ]
    assert len(set(codes)) == 6
    program = "\n".join(codes).replace("http://127.0.0.1:8000", server.url)
    program = program.replace("127.0.0.1:50051", server.address)
    env = environment(no_proxy="127.0.0.1", PYTHONPATH=str(folder / "site"))
    printed = succeed(sys.executable, "-c", program, env=env, cwd=folder)
    assert same_lines(printed, [text_of(server, chat(PHOTO, "What is it?", max_tokens=24))] * 6)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def tab(browser, server):
    with contextlib.closing(Tab(browser, f"{server.url}/")) as tab:
        expect(tab.button("Add image")).to_be_visible()
        tab.configure(temperature=0, max_tokens=6)
        yield tab


def give(tab, how, name, file, kind="image/png"):
    tab.page.evaluate(GIVE_FILE, [how, name, kind, base64.b64encode(file).decode()])


def test_the_page_sends_images_that_are_picked_pasted_or_dropped(tab, server, folder):
    with tab.page.expect_file_chooser() as chooser:
        tab.button("Add image").click()
    chooser.value.set_files([folder / "photo.jpg", folder / "a chart.png"])
    give(tab, "paste", "<b>.png", CHART)
    give(tab, "drop", "dropped.png", CHART)
    tab.button("Remove a chart.png").click()
    expect(tab("#attachments canvas")).to_have_count(3)
    reply = tab.ask("What?")

    sent = tab.last_chat()["messages"]
    urls = [part["image_url"]["url"] for part in sent[0]["content"][:-1]]
    assert urls == [data_url(PHOTO, "image/jpeg"), data_url(CHART), data_url(CHART)]
    assert reply.locator(".answer").text_content() == text_of(
        server, chat(PHOTO, CHART, CHART, "What?")
    )
    assert tab("#attachments li").count() == tab("#transcript b").count() == 0
    corner = "canvas => [...canvas.getContext('2d').getImageData(0, 0, 1, 1).data]"
    shown = tab.page.get_by_role("img", name="<b>.png").evaluate(corner)
    assert tuple(shown[:3]) == drawing(30, 90).getpixel((0, 0))
    tab.ask("And?")
    assert tab.last_chat()["messages"][0] == sent[0]


def test_the_page_loses_no_image_and_offers_none_to_a_blind_model(tab):
    tab.page.set_viewport_size({"width": 320, "height": 600})
    assert tab.page.evaluate("document.documentElement.scrollWidth") == 320
    give(tab, "drop", "broken.png", CHART[:20])
    expect(tab("#image-error")).to_contain_text("broken.png cannot be read")
    give(tab, "drop", "chart.png", CHART)
    expect(tab("#attachments li")).to_have_count(1)
    tab.choose("blind")
    expect(tab.button("Send")).to_be_enabled()
    expect(tab.button("Add image")).to_be_hidden()
    give(tab, "paste", "other.png", CHART)
    expect(tab("#image-error")).to_have_text("This model does not take images.")
    expect(tab.ask("")).to_contain_text("is an image, and the model")
    expect(tab.button("Remove chart.png")).to_be_visible()
    expect(tab("#attachments li")).to_have_count(1)
