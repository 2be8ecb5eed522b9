"""Checks that no folders include each other, and that each is in its own namespace."""

import graphlib
import itertools
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path, PurePosixPath

ROOT = Path(__file__).resolve().parent.parent
INSTALLED = PurePosixPath("kernels/include")
# Each may include only itself and those before it.
LAYERS = ("base", "kernels", "engine", "server", "bench", "tests")
# Below `sardine`, for a folder and those in it. Any other component's has its folder's name.
NAMESPACES = {
    "base": "",
    "kernels": "kernels",
    "kernels/attention": "kernels::attention",
    "kernels/cpu": "kernels::cpu",
    "kernels/cuda": "kernels::gpu",
    "kernels/include": "",
    "kernels/plan": "kernels::plan",
    "kernels/reference": "kernels::reference",
    "engine": "engine",
    "engine/text/chat": "chat",
    "engine/text/chat/jinja": "jinja",
    "server/grpc": "rpc",
}
# It defines what the installed headers declare.
DEFINES_INSTALLED = "kernels/attention"

Sources = dict[PurePosixPath, str]


def includes(sources: Sources, path: PurePosixPath) -> list[PurePosixPath]:
    names = re.findall(r'^#\s*include\s+["<]([^">]+)[">]', sources[path], re.MULTILINE)
    roots = (PurePosixPath(), INSTALLED, path.parent)
    return [root / name for name in names for root in roots if root / name in sources]


def check_includes(sources: Sources) -> list[str]:
    faults = []
    graph: dict[PurePosixPath, dict[PurePosixPath, str]] = defaultdict(dict)
    for path in sources:
        for header in includes(sources, path):
            if LAYERS.index(header.parts[0]) > LAYERS.index(path.parts[0]):
                faults.append(f"{path} includes {header}, which is in a higher layer")
            if header.parent != path.parent:
                graph[path.parent][header.parent] = f"{path} includes {header}"
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        ring = error.args[1]
        steps = [graph[user][used] for used, user in itertools.pairwise(ring)]
        faults.append("folders include each other: " + "; ".join(steps))
    return faults


def namespace_of(folder: PurePosixPath) -> str:
    nearest = next((f for f in (folder, *folder.parents) if str(f) in NAMESPACES), None)
    if nearest is None or (str(nearest) == "engine" and nearest != folder):
        return f"sardine::{folder.parts[1]}"
    return f"sardine::{NAMESPACES[str(nearest)]}".removesuffix("::")


def check_namespaces(sources: Sources) -> list[str]:
    faults = []
    for path, text in sources.items():
        if path.parts[0] in ("bench", "tests"):
            continue
        own = namespace_of(path.parent)
        # A block of forward declarations may be in any namespace.
        text = re.sub(r"^namespace \S+ \{\n((class|struct) \w+;\n)+\}", "", text, flags=re.M)
        for name in re.findall(r"^namespace (sardine\S*) \{", text, re.MULTILINE):
            nested = own != "sardine" and name.startswith(own + "::")
            installed = name == "sardine" and str(path.parent) == DEFINES_INSTALLED
            if name != own and not nested and not installed:
                faults.append(f"{path} opens namespace {name}, not {own}")
    return faults


def main() -> int:
    patterns = ["*.cc", "*.h", "*.cu", "*.cuh"]
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "--", *patterns]
    names = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    sources = {PurePosixPath(n): (ROOT / n).read_text() for n in names if (ROOT / n).exists()}
    faults = check_includes(sources) + check_namespaces(sources)
    for fault in faults:
        print(f"layout: {fault}", file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
