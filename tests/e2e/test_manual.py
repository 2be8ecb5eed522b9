"""The manual's links and paths lead somewhere, and its first steps work as they are written."""

import json
import re
import sys
from pathlib import Path

import pytest

from outside import blocks, succeed
from paths import ROOT
from server import Server, environment

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
SOURCE_FOLDERS = [
    *("base", "kernels", "engine", "server", "proto", "clients", "examples", "configs"),
    *(".ci", "bench", "cmake", "docker", "packaging", "scripts", "tests"),
]
URL = "http://127.0.0.1:8000"


def prose(page: Path) -> str:
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def resolves(link: str, origin: Path) -> bool:
    """As GitHub follows it. `origin` is the page that has the link."""
    name, _, anchor = link.partition("#")
    target = origin.parent / name if name else origin
    if not (anchor and target.is_file()):
        return target.exists()
    headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
    return anchor in {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}


def links(page: Path) -> list[str]:
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in link]


def test_every_link_and_anchor_resolves():
    found = [(link, page) for page in PAGES for link in links(page)]
    assert len(found) > 50
    assert [f"{page.name}: {link}" for link, page in found if not resolves(link, page)] == []


def test_the_readme_lists_every_page():
    listed = {ROOT / link for link in links(ROOT / "README.md")}
    assert set((ROOT / "docs").glob("*.md")) <= listed


def test_every_source_path_exists():
    folders = "|".join(map(re.escape, SOURCE_FOLDERS))
    pattern = rf"(?<=[`\s])(?:\./)?((?:{folders})/[\w./-]*)"
    paths = {path for page in PAGES for path in re.findall(pattern, page.read_text())}
    paths = {path.rstrip(".") for path in paths if not re.search("NAME|TARGET", path)}
    assert len(paths) > 30
    assert sorted(path for path in paths if not (ROOT / path).exists()) == []


def test_the_code_map_names_files_that_exist_and_every_component():
    page = prose(ROOT / "docs/architecture.md")
    rows = re.findall(r"^\| `([\w/]+)` \|.*\| `([\w./]+)` \|$", page, re.MULTILINE)
    assert [row for row in rows if not ROOT.joinpath(*row).is_file()] == []
    components = [path for top in ("engine", "server") for path in (ROOT / top).iterdir()]
    assert {path for path in components if any(path.glob("**/*.h"))} <= {ROOT / f for f, _ in rows}


def test_every_page_that_the_sources_mention_exists():
    files = [ROOT / "run", ROOT / "CMakeLists.txt"]
    files += [path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*")]
    found = [
        (mention.decode(), path)
        for path in files
        if path.is_file() and "__pycache__" not in path.parts
        for mention in re.findall(rb"(?<![\w/])docs/[\w-]+\.md(?:#[\w-]+)?", path.read_bytes())
    ]
    assert len(found) > 10
    assert [f"{path}: {link}" for link, path in found if not resolves(link, PAGES[0])] == []


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("manual")


@pytest.fixture(scope="module")
def server(smollm, folder):
    """With the key that "Getting started" makes."""
    [start] = [code for code in blocks("getting-started.md", "sh") if "openssl" in code]
    make_keys, serve = start.splitlines()
    succeed("sh", "-c", make_keys, cwd=folder)
    flag, name = serve.split()[-2:]
    with Server(smollm, flag, folder / name) as server:
        yield server


def test_getting_started_needs_and_sends_the_key(server, folder):
    without, with_key = (
        json.loads(succeed("sh", "-c", code.replace(URL, server.url), cwd=folder))
        for code in blocks("getting-started.md", "sh")
        if code.startswith("curl")
    )
    assert without["error"]["code"] == "invalid_api_key"
    assert len(with_key["data"]) == 1


def test_the_tool_example_calls_and_answers(server, folder):
    [code] = blocks("tools.md", "python")
    key = (folder / "keys.txt").read_text().strip()
    code = code.replace(URL, server.url).replace("unused", key)
    output = succeed(sys.executable, "-c", code, env=environment(no_proxy="127.0.0.1"))
    call = re.fullmatch(r"tide (.+)\nAt 14:05\n", output, re.DOTALL)
    assert call and json.loads(call[1])["port"] in ("Faro", "Porto"), output
