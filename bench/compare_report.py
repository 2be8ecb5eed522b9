"""What a comparison measured: saved as lines of JSON, and shown as tables and a plot."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median

from figures import spread, table
from workloads import Limits, Work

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
    work: Work
    limits: Limits
    figures: dict[str, dict[str, float]]  # By contender.
    settings: dict[str, str]  # By peer.
    machine: str
    file: str = ""  # The type of the GGUF file that was served, if one was.

    @property
    def weights(self) -> str:
        return self.file or f"{self.bits} bits"

    def rate(self, name: str) -> float:
        return self.tokens / self.figures[name]["seconds"]

    def shares(self) -> tuple[float, float]:
        """Sardine's, of the machine's arithmetic peak and of its bandwidth."""
        seconds = self.figures[OURS]["seconds"]
        return (
            self.work.arithmetic_seconds(self.limits) / seconds,
            self.work.reading_seconds(self.limits) / seconds,
        )

    def summary(self) -> str:
        rates = ", ".join(f"{name} {self.rate(name):.1f}" for name in self.figures)
        return f"{self.model}, {self.weights}, {self.workload}: {rates} tokens/s"


def append(turn: Turn, path: Path) -> None:
    with path.open("a") as file:
        print(json.dumps(asdict(turn)), file=file)


def _parse(line: str) -> Turn:
    saved = json.loads(line)
    return Turn(**saved | {"work": Work(**saved["work"]), "limits": Limits(**saved["limits"])})


def load(paths: Iterable[Path]) -> list[Turn]:
    turns = []
    for path in paths:
        try:
            lines = path.read_text(encoding="utf-8-sig").splitlines()
        except (OSError, ValueError) as error:
            raise SystemExit(f"cannot read {path}: {error}") from error
        for number, line in enumerate(lines, 1):
            try:
                turns += [_parse(line)] if line.strip() else []
            except (TypeError, ValueError, KeyError) as error:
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
        by_turn = [(max(turn.shares()), *turn.shares()) for turn in cell]
        shares = [f"{median(each):.0%}" for each in zip(*by_turn, strict=True)]
        rates = [spread(_rates(cell, name)) for name in names]
        ratios = [
            spread(each, 2) for each in (_ratios(cell), *(_ratios_to(cell, name) for name in own))
        ]
        rows.append([f"{workload}, {weights}", *rates, *ratios, *shares])
    to = ["To the better peer", *(f"To {name}" for name in own)]
    of = ["Of the limit", "Of the peak", "Of the bandwidth"]
    return table([f"{model}, tokens/s", *names, *to, *of], rows)


def _settings_table(turns: list[Turn]) -> str:
    cells: dict[tuple[str, str, str], dict[str, None]] = {}
    for turn in turns:
        for name, settings in turn.settings.items():
            key = (name, turn.workload, settings)
            cells.setdefault(key, {})[f"{turn.model}, {turn.weights}"] = None
    rows = [
        [name, workload, f"`{settings}`", "; ".join(where)]
        for (name, workload, settings), where in sorted(cells.items())
    ]
    return table(["Peer", "Workload", "Settings", "For"], rows)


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
            having = [turn for turn in cell if key in turn.figures[OURS]]
            ours, theirs = ([t.figures[name][key] for t in having] for name in (OURS, peer))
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
    if any(turn.settings for turn in turns):
        parts.append(_settings_table(turns))
    units = {"fma": "GFLOP/s in f32", "int16": "GOP/s in int16", "int8": "GOP/s in int8"}
    for machine in dict.fromkeys(turn.machine for turn in turns):
        measured = [asdict(turn.limits) for turn in turns if turn.machine == machine]
        limits = [
            f"{spread([each[key] / 1e9 for each in measured])} {unit}"
            for key, unit in (units | {"read": "GB/s read"}).items()
        ]
        parts.append(f"{machine} The machine's limits: {', '.join(limits)}.")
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
