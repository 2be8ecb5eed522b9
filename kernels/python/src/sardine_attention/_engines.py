"""Each calling thread has engines of its own, so calls from several run side by side."""

import os
import sys
import threading
from typing import NamedTuple

from . import _native

MAX_THREADS = 1024


class CacheStats(NamedTuple):
    hits: int
    misses: int
    evictions: int
    entries: int
    bytes: int


class _Engines(threading.local):
    def __init__(self) -> None:
        # By whether it is a GPU's, each with its threads and the library that lends them.
        self.made: dict[bool, tuple[tuple[int, str], _native.Engine]] = {}


_engines = _Engines()
_forked = False


def _after_fork() -> None:
    """The child has none of its parent's threads, and GNU's OpenMP would wait for its own."""
    global _forked
    _forked = True
    _engines.made.clear()


os.register_at_fork(after_in_child=_after_fork)


def engine(gpu: bool, threads: int | None) -> _native.Engine:
    torch = sys.modules.get("torch")
    if threads is None:
        threads = torch.get_num_threads() if torch else len(os.sched_getaffinity(0))
    elif not isinstance(threads, int) or not 1 <= threads <= MAX_THREADS:
        raise ValueError(f"threads must be from 1 to {MAX_THREADS}, not {threads!r}")
    wanted = (1, "") if gpu else (threads, torch._C.__file__ if torch and not _forked else "")
    made = _engines.made
    if gpu not in made or made[gpu][0] != wanted:
        made[gpu] = wanted, _native.Engine(gpu, *wanted)
    return made[gpu][1]


def cache_stats() -> CacheStats:
    """Of the calling thread's plans. They are dropped when its number of threads changes."""
    each = [one.cache_stats() for _, one in _engines.made.values()]
    return CacheStats(*map(sum, zip((0, 0, 0, 0, 0), *each, strict=True)))


def clear_cache() -> None:
    """Frees the calling thread's plans, threads and scratch memory, also on a GPU."""
    _engines.made.clear()
