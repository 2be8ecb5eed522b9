"""Runs clang-tidy on the sources that have changed since they last passed.

Usage, from the checkout's root: tidy.py CLANG_TIDY CACHE_FOLDER SOURCE...

Sources are checked as they are compiled, a whole target at a time. A pass is remembered under a
hash of the tool, its settings, the compile command and every file that is included. The checkout's
own path is left out, so that all clones share the cache.
"""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path.cwd()
BUILD = ROOT / "build"


@functools.cache
def digest_of(path: str) -> str:
    content = (BUILD / path).read_bytes()
    return hashlib.sha256(content.replace(bytes(ROOT), b"")).hexdigest()


@dataclass
class Unit:
    """One run of a compiler."""

    file: Path
    command: list[str]  # Without its output.

    def sources(self) -> set[Path]:
        if self.file.parent.name != "Unity":
            return {self.file}
        return set(map(Path, re.findall(r'#include "(.*)"', self.file.read_text())))

    def key(self, tool_version: str) -> str:
        rule = subprocess.check_output([*self.command, "-M"], cwd=BUILD, text=True)
        included = shlex.split(rule.replace("\\\n", " ").partition(":")[2])
        settings = [str(ROOT / ".clang-tidy"), __file__]
        parts = [tool_version, *self.clang_flags(), *map(digest_of, [*settings, *included])]
        return hashlib.sha256("\n".join(parts).replace(str(ROOT), "").encode()).hexdigest()

    def clang_flags(self) -> list[str]:
        if self.file.suffix != ".cu":
            return [word for word in self.command[1:] if word not in ("-c", str(self.file))]
        # Clang takes few of nvcc's flags.
        toolkit = Path(self.command[0]).resolve().parents[1]
        flags = ["-xcuda", "--cuda-host-only", f"--cuda-path={toolkit}", "-nocudalib", "-std=c++20"]
        flags += ["-Wno-unknown-cuda-version"]
        return [*flags, f"-I{ROOT}", f"-I{ROOT}/kernels/include"]


def units_of(sources: set[Path]) -> list[Unit]:
    """The largest first, so that the last to finish is a small one."""
    units = []
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        output = words.index("-o")
        units.append(Unit(Path(entry["file"]), words[:output] + words[output + 2 :]))
    units = [unit for unit in units if unit.sources() & sources]
    return sorted(units, key=lambda unit: -sum(path.stat().st_size for path in unit.sources()))


def main(tool: str, cache: str, *names: str) -> int:
    Path(cache).mkdir(parents=True, exist_ok=True)
    version = subprocess.check_output([tool, "--version"], text=True)
    sources = {ROOT / name for name in names}
    units = units_of(sources)
    strays = sources.difference(*(unit.sources() for unit in units))
    for source in sorted(strays):
        print(f"{source} is in no CMake target", flush=True)

    def check(unit: Unit) -> str:
        mark = Path(cache) / unit.key(version)
        if mark.exists():
            return "unchanged"
        command = [tool, "--quiet", str(unit.file), "--", *unit.clang_flags()]
        run = subprocess.run(command, cwd=BUILD, capture_output=True, text=True)
        if run.returncode != 0:
            print(run.stdout or run.stderr, flush=True)
            return "failed"
        mark.touch()
        return "clean"

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(check, units))
    print("clang-tidy:", ", ".join(f"{results.count(r)} {r}" for r in sorted(set(results))))
    return 1 if strays or "failed" in results else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
