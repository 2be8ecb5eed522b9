"""How gpu_check.py asks gpu_bench for times, and the server for a trial of its fast paths."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpu_report import Report
from gpu_sizes import Sizes

# In the order of kernels/cuda/path_names.h.
PATHS = ["hopper-products", "hopper-attention", "fp8-products", "dependent-launch"]

Command = Sequence[object]


@dataclass
class Bench:
    program: Path
    report: Report
    paths: list[str]  # Those that the GPU lacks are not used.

    def portable(self) -> "Bench":
        return replace(self, paths=[])

    def lines(self, *commands: Command) -> str:
        first = ["paths", sum(1 << PATHS.index(path) for path in self.paths)]
        return "".join(" ".join(map(str, command)) + "\n" for command in (first, *commands))

    def replies(self, *commands: Command) -> list[dict[str, float]]:
        outcome = self.report.run("timings", [self.program], self.lines(*commands))
        if outcome.status != 0:
            last = outcome.output.strip().rpartition("\n")[2]
            raise RuntimeError(last or f"status {outcome.status}")
        return [json.loads(line) for line in outcome.output.splitlines()]

    def seconds(self, *commands: Command) -> list[dict[str, float]]:
        """What gpu_bench prints for each command."""
        return self.replies(*commands)[1:]

    def paths_in_use(self) -> list[str]:
        in_use = self.replies()[0]
        return [path for path in PATHS if path in in_use]


def trial_of(paths: list[str], sizes: Sizes) -> str:
    """What `sardine gpu-trial` takes, for a model of these sizes that has FP8 weights too."""
    attention = {"group": sizes.heads // sizes.kv_heads, "head_dim": sizes.head_dim}
    attention |= dict.fromkeys(("latent", "window", "softcap", "sinks"), 0)
    trial = {"gpu": 0, "operands": "bf16", "kv": "scaled16"}
    trial |= {"attentions": [attention], "fp8": [{"block": 128, "scales": "f32"}]}
    return json.dumps(trial | dict.fromkeys(paths, True))
