"""Runs clang-tidy on the sources that have changed since they last passed.

Usage, from the checkout's root: tidy.py CLANG_TIDY CACHE_FOLDER SOURCE...

A pass is remembered under a hash of the tool, its settings, the compile command and every file that
the source includes. The checkout's own path is left out, so that all clones share the cache.
"""

import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path.cwd()
BUILD = ROOT / "build"


@functools.cache
def digest_of(path: str) -> str:
    return hashlib.sha256((BUILD / path).read_bytes()).hexdigest()


def key_of(command: str, tool_version: str) -> str:
    arguments = shlex.split(command)
    output = arguments.index("-o")
    del arguments[output : output + 2]
    rule = subprocess.check_output([*arguments, "-M"], cwd=BUILD, text=True)
    included = shlex.split(rule.replace("\\\n", " "))[1:]
    parts = [tool_version, command, *map(digest_of, [str(ROOT / ".clang-tidy"), *included])]
    return hashlib.sha256("\n".join(parts).replace(str(ROOT), "").encode()).hexdigest()


def main(tool: str, cache: str, *sources: str) -> int:
    Path(cache).mkdir(parents=True, exist_ok=True)
    version = subprocess.check_output([tool, "--version"], text=True)
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    # The CUDA backend is compiled twice, and is checked as the emulator has it.
    entries = [entry for entry in entries if "/sardine_cuda.dir/" not in entry["command"]]
    database = BUILD / "tidy"
    database.mkdir(exist_ok=True)
    (database / "compile_commands.json").write_text(json.dumps(entries))
    commands = {Path(entry["file"]).resolve(): entry["command"] for entry in entries}

    def check(source: str) -> str:
        command = commands.get(Path(source).resolve())
        if command is None:
            print(f"{source} is in no CMake target", flush=True)
            return "failed"
        mark = Path(cache) / key_of(command, version)
        if mark.exists():
            return "unchanged"
        run = subprocess.run(
            [tool, "--quiet", "-p", database, source], capture_output=True, text=True
        )
        if run.returncode != 0:
            print(run.stdout or run.stderr, flush=True)
            return "failed"
        mark.touch()
        return "clean"

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(check, sources))
    print("clang-tidy:", ", ".join(f"{results.count(r)} {r}" for r in sorted(set(results))))
    return 1 if "failed" in results else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
