"""The report of gpu_check.py, and the programs that it runs, with their whole logs."""

import contextlib
import os
import signal
import subprocess
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

LOGS = ("tests", "timings", "server", "sanitizers", "ncu")


@dataclass(frozen=True)
class Outcome:
    status: int | None  # None if it was stopped, or never started.
    output: str


class Report:
    """Everything is saved as it comes, so a run that is cut short leaves what it had."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.failures: list[str] = []
        self.deadline = 0.0  # Of the part in hand.
        self._lock = threading.Lock()
        path.write_text("")
        for name in LOGS:
            self.log_of(name).unlink(missing_ok=True)

    def log_of(self, name: str) -> Path:
        return self.path.with_name(f"{self.path.stem}-{name}.log")

    def seconds_left(self) -> float:
        return max(0, self.deadline - time.monotonic())

    def line(self, text: str = "") -> None:
        print(text, flush=True)
        with self.path.open("a") as file:
            print(text, file=file)

    def row(self, *cells: str) -> None:
        self.line(f"| {' | '.join(cells)} |")

    def table(self, *columns: str) -> None:
        self.line()
        self.row(*columns)
        self.row(*["---"] * len(columns))

    def fail(self, what: str, why: str) -> None:
        self.failures.append(f"- {what}: {' '.join(why.split())}")

    def log(self, name: str, text: str) -> None:
        with self._lock, self.log_of(name).open("a") as file:
            print(text, file=file)

    @contextlib.contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """Whatever goes wrong inside is a failure in the report, and the check goes on."""
        try:
            yield
        except Exception as error:  # PyTorch raises many kinds.
            self.log("timings", traceback.format_exc())
            self.fail(what, f"{type(error).__name__}: {error}".partition("\n")[0])

    def run(
        self, log: str, command: Sequence[object], given: str = "", share: float = 1
    ) -> Outcome:
        """Runs a program for at most a share of the time that the part has left."""
        words = list(map(str, command))
        outcome = _run(words, given, share * self.seconds_left())
        self.log(log, f"$ {' '.join(words)}\n{given}{outcome.output}[status {outcome.status}]\n")
        return outcome


def _run(command: list[str], given: str, patience: float) -> Outcome:
    """In a group of its own, so that a sanitizer that is too slow takes its program with it."""
    if patience == 0:
        return Outcome(None, "no time was left to start it\n")
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        )
    except OSError as error:
        return Outcome(None, f"{error}\n")
    try:
        output = process.communicate(given, timeout=patience)[0]
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        return Outcome(None, f"{process.communicate()[0]}\nstopped after {patience:.0f} s\n")
    return Outcome(process.returncode, output)
