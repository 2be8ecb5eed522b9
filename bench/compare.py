"""Times Sardine and its peers in turn, on the same weights, threads and requests.

Each client sends when its last request ends. Prompts are random ids, new in each turn, and decoding
is greedy and ignores EOS. A ratio is taken within a turn. The first run also builds and installs
the peers, and converts the models for them.

  Sardine    Over HTTP, with --no-speculation, and --quantize int8 or int4.
  llama.cpp  A native build of the llama-server in llama-cpp-python, over HTTP, in F16, Q8_0 or
             Q4_0.
  OpenVINO   GenAI's continuous batching pipeline, in process, in fp16, int8 or int4.

Each peer has its own settings for each workload, which the report lists. --tune searches for faster
ones on your processor. A model of over a billion weights gets shortened workloads, and no `deep`.

`deep` times the decode after a long prefix. That is sent beforehand, once, which takes minutes for
the smallest model. Sardine gets a copy of a config whose limit is too low, with the limit raised.

Given a GGUF file, or --gguf, Sardine and llama.cpp both serve that file, and OpenVINO is left out.
With --gguf, Sardine's own --quantize at the nearest bits is timed too.

The report also gives Sardine's share of the machine's limit, which is the larger of two shares. One
is of the arithmetic peak: int16's for attention and 16-bit weights, and int8's for others. The
other is of the bandwidth, for reading the weights and a 16-bit KV cache once a step. Both rates are
measured just before Sardine's turn.

--quick is one round of shortened workloads on the 135M model. It takes under ten minutes on two
cores, besides downloads and the build of Sardine. Building llama.cpp takes 25 minutes of one core,
so with fewer than 8 cores --quick leaves it out, unless it is built already or --peers names it.
"""

import argparse
import contextlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import compare_report
import peers
import random_gguf
from compare_report import Turn
from contenders import (
    PEERS,
    BaselineContender,
    Cell,
    Contender,
    QuantizeContender,
    SardineContender,
    tune,
)
from servers import BUILD
from subjects import Subject
from workloads import WORKLOADS, Limits, Workload

MODELS = [f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "1.7B")]
LARGE_WEIGHTS = 10**9
CORES_FOR_A_QUICK_BUILD = 8
# The processor's features that give a peer an arithmetic that Sardine's 16 bits do not use.
PEER_FEATURES = ("avx512_bf16", "amx_bf16", "amx_fp16", "amx_int8", "bf16")


def measure_limits() -> Limits:
    flags = ["--benchmark_filter=Limit", "--benchmark_format=json", "--benchmark_min_time=0.15"]
    report = subprocess.check_output([BUILD / "kernel_bench", *flags], stderr=subprocess.DEVNULL)
    cases = json.loads(report)["benchmarks"]
    return Limits(**{case["name"].split("/")[1]: case["rate"] for case in cases})


def describe_machine(cpuinfo: str, threads: int) -> str:
    def field(names: str) -> str:
        found = re.search(rf"^(?:{names})\s*: *(.*)", cpuinfo, re.MULTILINE)
        return found[1] if found else ""

    features = [name for name in PEER_FEATURES if name in field("flags|Features").split()]
    arithmetic = (
        f"The peers have bf16 or AMX arithmetic there ({', '.join(features)})."
        if features
        else "The peers have neither bf16 nor AMX arithmetic there."
    )
    cores = "One core" if threads == 1 else f"{threads} cores"
    return f"{cores} of {field('model name') or os.uname().machine}. {arithmetic}"


def take_turns(
    options: argparse.Namespace, subject: Subject, workload: Workload, contenders: list[Contender]
) -> Iterator[Turn]:
    """Each contender starts once, and sleeps while another runs. Who goes first rotates."""
    shape = subject.shape()
    seeds = (f"{workload.name} {number}" for number in range(options.rounds * workload.repeats))
    turns = [workload.draw(seed, shape.vocabulary) for seed in seeds]
    cell = Cell(workload, shape, turns)
    settings = {
        each: tune(each, cell) if options.tune else each.settings(cell) for each in contenders
    }
    with contextlib.ExitStack() as stack:
        timers = {each: stack.enter_context(each.warm(cell, settings[each])) for each in contenders}
        for number, requests in enumerate(turns):
            figures = {}
            for i in range(len(contenders)):
                contender = contenders[(number + i) % len(contenders)]
                if contender is contenders[0]:
                    limits = measure_limits()
                figures[contender] = timers[contender](requests)
            yield Turn(
                model=subject.name,
                bits=subject.bits,
                file=subject.label,
                workload=workload.name,
                tokens=workload.tokens(requests),
                work=shape.work(workload, requests),
                limits=limits,
                figures={each.name: figures[each] for each in contenders},
                settings={each.name: str(used) for each, used in settings.items() if used},
                machine=describe_machine(Path("/proc/cpuinfo").read_text(), options.threads),
            )


def contenders_for(options: argparse.Namespace, subject: Subject) -> list[Contender]:
    kinds: list[type[Contender]] = [SardineContender]
    kinds += (PEERS[name] for name in options.peers if not subject.file or name == "llama.cpp")
    kinds += [QuantizeContender] if subject.file and subject.model else []
    contenders = [kind(subject, options.threads) for kind in kinds]
    if options.baseline:
        contenders.append(BaselineContender(subject, options.threads, options.baseline))
    return contenders


def workloads_for(options: argparse.Namespace, subject: Subject) -> Iterator[Workload]:
    large = subject.shape().weights > LARGE_WEIGHTS
    short = (large or options.quick) if options.short is None else options.short
    with_deep = options.depth or not (large or options.quick or subject.file)
    for name in options.workloads or (name for name in WORKLOADS if with_deep or name != "deep"):
        workload = WORKLOADS[name]
        if name == "deep" and options.depth:
            workload = replace(workload, name=f"deep at {options.depth}", prefix=options.depth)
        yield workload.shortened() if short else workload


def subjects_of(options: argparse.Namespace, model: str) -> Iterator[Subject]:
    if model in random_gguf.SHAPES:
        yield Subject.of_file(peers.random_model(model))
    elif Path(model).is_file() or model.endswith(".gguf"):
        yield Subject.of_file(Path(model))
    elif options.gguf:
        yield from (Subject.of_file(peers.gguf(model, kind), model) for kind in options.gguf)
    else:
        yield from (Subject(model, bits) for bits in options.bits)


def keep_one_thread_a_core() -> int:
    """The peers do best without sibling threads. To use fewer cores, start it under taskset."""
    by_core: dict[str, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        by_core.setdefault(siblings.read_text() if siblings.exists() else str(cpu), cpu)
    os.sched_setaffinity(0, by_core.values())
    return len(by_core)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "./run compare", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--quick", action="store_true", help="a first look, in ten minutes")
    parser.add_argument(
        "--models",
        nargs="+",
        help=f"folders, hub ids, GGUF files, or random weights: {', '.join(random_gguf.SHAPES)}",
    )
    parser.add_argument("--bits", nargs="+", type=int, choices=[16, 8, 4], default=[16, 8])
    parser.add_argument(
        "--gguf",
        nargs="+",
        type=str.lower,
        metavar="TYPE",
        help="in place of --bits: llama-quantize's types, such as Q4_K_M",
    )
    parser.add_argument(
        "--short",
        action=argparse.BooleanOptionalAction,
        help="a third of the requests, and half of long (default: for large models)",
    )
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument("--depth", type=int, help="the tokens in deep's prefix (default: 32000)")
    parser.add_argument("--peers", nargs="*", choices=PEERS)
    parser.add_argument(
        "--tune", action="store_true", help="first try each peer's other settings, in every cell"
    )
    parser.add_argument("--baseline", type=Path, help="another build's sardine, as one more peer")
    parser.add_argument("--rounds", type=int, help="default: 3")
    parser.add_argument("--save", type=Path, help="a new file, to take each turn as it ends")
    parser.add_argument("--load", nargs="+", type=Path, help="report on saved files; run nothing")
    parser.add_argument("--plot", type=Path, help="an SVG or PNG file to draw the result in")
    return parser


def default_peers(quick: bool, threads: int) -> list[str]:
    if not quick or threads >= CORES_FOR_A_QUICK_BUILD or peers.llama_cpp_is_built():
        return list(PEERS)
    print("llama.cpp takes too long to build for --quick; name it in --peers", file=sys.stderr)
    return [name for name in PEERS if name != "llama.cpp"]


def parse_options() -> argparse.Namespace:
    parser = make_parser()
    options = parser.parse_args()
    for flag, value in (("--rounds", options.rounds), ("--depth", options.depth)):
        if value is not None and value < 1:
            parser.error(f"{flag} must be at least 1")
    if options.depth and options.workloads and "deep" not in options.workloads:
        parser.error("--depth needs deep among the --workloads")
    if options.save and options.save.exists():
        parser.error(f"{options.save} exists already")
    for path in (options.save, options.plot):
        if path and not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent}")
    options.threads = keep_one_thread_a_core()
    options.models = options.models or (MODELS[:1] if options.quick else MODELS)
    options.rounds = options.rounds or (1 if options.quick else 3)
    if options.peers is None:
        options.peers = default_peers(options.quick, options.threads)
    return options


def run(options: argparse.Namespace) -> list[Turn]:
    turns = []
    for model in options.models:
        for subject in subjects_of(options, model):
            contenders = contenders_for(options, subject)
            for workload in workloads_for(options, subject):
                for turn in take_turns(options, subject, workload, contenders):
                    turns.append(turn)
                    print(turn.summary(), file=sys.stderr)
                    if options.save:
                        compare_report.append(turn, options.save)
    return turns


def main() -> None:
    options = parse_options()
    turns = compare_report.load(options.load) if options.load else run(options)
    print(compare_report.tables(turns))
    if options.plot:
        compare_report.plot(turns, options.plot)


if __name__ == "__main__":
    main()
