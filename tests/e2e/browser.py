"""Drives the web page in the system's Chromium, which can reach nothing but loopback."""

import contextlib
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from server import PATIENCE

FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP rebound.example 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

expect.set_options(timeout=PATIENCE * 1000)


@contextlib.contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("google-chrome")
    if not path:
        pytest.skip("neither chromium nor google-chrome is on the path")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


class Tab:
    """The page at `url`, with all that it has asked for and all that has gone wrong in it."""

    def __init__(self, browser, url, **options):
        self.url, self.requests, self.faults = url, [], []
        self.page = browser.new_page(**options)
        self.page.set_default_timeout(PATIENCE * 1000)
        self.page.on("request", lambda request: self.requests.append(request))
        self.page.on("pageerror", lambda error: self.faults.append(error.message))
        self.page.on("console", self._hear)
        self.page.goto(url)

    def _hear(self, message):
        # A breach of the page's policy is reported here, and so is any reply that is not a 200.
        if message.type == "error" and "Failed to load resource" not in message.text:
            self.faults.append(message.text)

    def close(self):
        self.page.close()
        assert self.faults == []
        assert [sent.url for sent in self.requests if not sent.url.startswith(self.url)] == []

    def __call__(self, selector):
        return self.page.locator(selector)

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def choose(self, model):
        self.field("Model").select_option(model)

    def configure(self, **values):
        """By the names of the settings' fields."""
        if not self("#settings-form").is_visible():
            self("#settings > summary").click()
        for name, value in values.items():
            field = self(f"#settings-form [name={name}]")
            chosen = name in ("reasoning_effort", "tool_choice")
            field.select_option(value) if chosen else field.fill(str(value))

    def send(self, text):
        """Gives the reply, which may still be streaming."""
        reply = self(".reply").nth(self(".reply").count())
        self.field("Message").fill(text)
        self.button("Send").click()
        return reply

    def ask(self, text):
        return finished(self.send(text))

    def last_chat(self):
        chats = [sent for sent in self.requests if sent.url.endswith("/chat/completions")]
        return chats[-1].post_data_json


def finished(reply):
    expect(reply).not_to_have_attribute("aria-busy", "true")
    return reply
