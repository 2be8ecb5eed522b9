"""What a comparison measured: saved as lines of JSON, and shown as tables and a plot."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median

from figures import spread, table

OURS = "Sardine"
OWN_ROUNDING = "--quantize"  # Timed beside a GGUF file, and no peer.
COLORS = {OURS: "#0072b2", "llama.cpp": "#e69f00", "OpenVINO": "#009e73"}


@dataclass(frozen=True)
class Turn:
    """One list of requests, given to each contender."""

    model: str
    bits: int
    workload: str
    tokens: int
    least_seconds: float
    limits: dict[str, float]
    figures: dict[str, dict[str, float]]  # By contender.
    file: str = ""  # The type of the GGUF file that was served, if one was.

    @property
    def weights(self) -> str:
        return self.file or f"{self.bits} bits"

    def rate(self, name: str) -> float:
        return self.tokens / self.figures[name]["seconds"]

    def summary(self) -> str:
        rates = ", ".join(f"{name} {self.rate(name):.1f}" for name in self.figures)
        return f"{self.model}, {self.weights}, {self.workload}: {rates} tokens/s"


def append(turn: Turn, path: Path) -> None:
    with path.open("a") as file:
        print(json.dumps(asdict(turn)), file=file)


def load(paths: Iterable[Path]) -> list[Turn]:
    turns = []
    for path in paths:
        try:
            lines = path.read_text(encoding="utf-8-sig").splitlines()
        except (OSError, ValueError) as error:
            raise SystemExit(f"cannot read {path}: {error}") from error
        for number, line in enumerate(lines, 1):
            try:
                turns += [Turn(**json.loads(line))] if line.strip() else []
            except (TypeError, ValueError) as error:
                raise SystemExit(f"{path}:{number} is not a saved turn: {error}") from error
    if not turns:
        raise SystemExit("the files hold no turn")
    return turns


def _cells(turns: Iterable[Turn]) -> dict[tuple[str, str, str], list[Turn]]:
    cells: dict[tuple[str, str, str], list[Turn]] = {}
    for turn in turns:
        cells.setdefault((turn.model, turn.weights, turn.workload), []).append(turn)
    return cells


def _names(turns: Iterable[Turn]) -> list[str]:
    return list(dict.fromkeys(name for turn in turns for name in turn.figures))


def _rates(cell: list[Turn], name: str) -> list[float]:
    return [turn.rate(name) for turn in cell if name in turn.figures]


def _ratios(cell: list[Turn]) -> list[float]:
    """To the peer with the better median, each within its own turn."""
    peers = [name for name in _names(cell) if name not in (OURS, OWN_ROUNDING)]
    best = max(peers, key=lambda name: median(_rates(cell, name)), default="")
    return _ratios_to(cell, best)


def _ratios_to(cell: list[Turn], name: str) -> list[float]:
    return [turn.rate(OURS) / turn.rate(name) for turn in cell if name in turn.figures]


def _speed_table(model: str, turns: list[Turn]) -> str:
    names = _names(turns)
    own = [OWN_ROUNDING] if OWN_ROUNDING in names else []
    rows = []
    for (_, weights, workload), cell in _cells(turns).items():
        share = median(turn.least_seconds / turn.figures[OURS]["seconds"] for turn in cell)
        rates = [spread(_rates(cell, name)) for name in names]
        ratios = [
            spread(each, 2) for each in (_ratios(cell), *(_ratios_to(cell, name) for name in own))
        ]
        rows.append([f"{workload}, {weights}", *rates, *ratios, f"{share:.0%}"])
    to = ["To the better peer", *(f"To {name}" for name in own)]
    return table([f"{model}, tokens/s", *names, *to, "Of the limit"], rows)


def _chat_table(turns: list[Turn], peer: str) -> str:
    """What only a server has."""
    measures = {
        "gap_ms": ("99th-percentile gap, ms", 0),
        "peak_mib": ("peak memory, MiB", 0),
        "ready_seconds": ("ready after, s", 2),
    }
    rows = []
    for key, (label, digits) in measures.items():
        for (model, weights, _), cell in _cells(turns).items():
            ours, theirs = ([t.figures[name][key] for t in cell] for name in (OURS, peer))
            ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
            figures = [spread(ours, digits), spread(theirs, digits), spread(ratios, 2)]
            rows.append([label, f"{model}, {weights}", *figures])
    return table(["In chat", "Model", OURS, peer, "Ratio"], rows)


def tables(turns: list[Turn]) -> str:
    """In Markdown. A figure is a median, with its range."""
    parts = []
    for model in dict.fromkeys(turn.model for turn in turns):
        parts.append(_speed_table(model, [turn for turn in turns if turn.model == model]))
    for peer in ("llama.cpp", "Baseline"):
        if chats := [t for t in turns if t.workload == "chat" and peer in t.figures]:
            parts.append(_chat_table(chats, peer))
    units = {"fma": "GFLOP/s in f32", "int16": "GOP/s in int16", "int8": "GOP/s in int8"}
    limits = [
        f"{spread(rates)} {unit}"
        for key, unit in (units | {"read": "GB/s read"}).items()
        if (rates := [turn.limits[key] / 1e9 for turn in turns if key in turn.limits])
    ]
    parts.append(f"The machine's limits: {', '.join(limits)}.")
    return "\n\n".join(parts)


def plot(turns: list[Turn], path: Path) -> None:
    """A panel for each model and workload. Bars are medians, and whiskers ranges."""
    import matplotlib  # Only this needs it.
    from matplotlib.figure import Figure

    cells, names = _cells(turns), _names(turns)
    models, widths, workloads = (list(dict.fromkeys(part)) for part in zip(*cells, strict=True))
    figure = Figure((2.6 * len(workloads), 2.5 * len(models) + 0.4), layout="constrained")
    panels = figure.subplots(len(models), len(workloads), squeeze=False)
    bars = {}
    for (model, weights, workload), cell in cells.items():
        panel = panels[models.index(model)][workloads.index(workload)]
        for name in _names(cell):
            rates = _rates(cell, name)
            x = widths.index(weights) + 0.27 * (names.index(name) - (len(names) - 1) / 2)
            whisker = [[median(rates) - min(rates)], [max(rates) - median(rates)]]
            bars[name] = panel.bar(
                x, median(rates), 0.25, yerr=whisker, color=COLORS.get(name), ecolor="#444"
            )
        panel.set_xticks(range(len(widths)), widths)
        panel.set_title(workload, fontsize=11)
        panel.spines[["top", "right"]].set_visible(False)
    for model, row in zip(models, panels, strict=True):
        row[0].set_ylabel(f"{model}\ntokens/s", parse_math=False)
    figure.legend(bars.values(), bars, loc="outside upper center", ncols=len(bars), frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "sardine"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
