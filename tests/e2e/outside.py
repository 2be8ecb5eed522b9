"""For using what the project ships as a user does, away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from paths import BUILD, ROOT

BUILD_PATIENCE = 1800  # Seconds. It only keeps a failure from hanging.


def succeed(*command: object, **options) -> str:
    """What the command prints."""
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=BUILD_PATIENCE, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def require(*programs: str) -> None:
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def files_under(folder: Path) -> set[str]:
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


def blocks(page: str, language: str) -> list[str]:
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def build_settings(*names: str) -> list[str]:
    """Options that give another CMake build these variables of ours."""
    cache = (BUILD / "CMakeCache.txt").read_text()
    return [f"-D{line}" for line in cache.splitlines() if line.partition(":")[0] in names]


def build_and_run(source: Path, build: Path, options: list[str], *arguments: str) -> str:
    """What a CMake project's program `example` prints."""
    succeed("cmake", "-GNinja", "-S", source, "-B", build, *options)
    succeed("cmake", "--build", build, "--target", "example")
    return succeed(build / "example", *arguments)


def repository(folder: Path) -> str:
    """The URL of a new git repository with the checkout's files, uncommitted changes included."""
    require("git")
    if not (ROOT / ".git").exists():
        pytest.skip("the sources are not a git checkout")
    # A hook that runs the tests has variables that point git at the checkout.
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in succeed(*listing, cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    env |= {"GIT_CONFIG_GLOBAL": os.devnull}
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in ["init", "-b", "main"], ["add", "."], [*author, "commit", "-m", "Snapshot"]:
        succeed("git", *command, cwd=folder, env=env)
    return folder.as_uri()


def pip(command: str, *arguments: object) -> None:
    """With the build tools and the dependencies that the tests have, so that it needs no index."""
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    succeed(sys.executable, "-m", "pip", command, *offline, *arguments)
