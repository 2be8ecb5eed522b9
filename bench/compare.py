"""Times Sardine and its peers in turn, on the same weights, threads and requests.

Each client sends when its last request ends. Prompts are random ids, new in each turn, and decoding
is greedy and ignores EOS. A ratio is taken within a turn. The first run also builds and installs
the peers, and converts the models for them.

  Sardine    Over HTTP, with --no-speculation, and --quantize int8 at 8 bits.
  llama.cpp  A native build of the llama-server in llama-cpp-python, over HTTP, in F16 or Q8_0, with
             flash attention and a KV cache for each client.
  OpenVINO   GenAI's continuous batching pipeline, in process, in fp16 or int8, with prefix caching.

Given a GGUF file, or --gguf, Sardine and llama.cpp both serve that file, and OpenVINO is left out.
With --gguf, Sardine's own --quantize at the nearest bits is timed too.

The report also gives Sardine's share of the machine's limit. That is the longer of two times: the
workload's arithmetic at the machine's peak, and reading the weights once a step. Both rates are
measured just before Sardine's turn. The limit is generous at 8 bits, where each group of 32
products also needs scaling in f32.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import compare_report
import peers
import random_gguf
from compare_report import Turn
from contenders import PEERS, BaselineContender, Contender, QuantizeContender, SardineContender
from servers import BUILD
from subjects import Subject
from workloads import WARM_UP, WORKLOADS, Limits, Workload

MODELS = [f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M")]


def measure_limits() -> Limits:
    flags = ["--benchmark_filter=Limit", "--benchmark_format=json", "--benchmark_min_time=0.15"]
    report = subprocess.check_output([BUILD / "kernel_bench", *flags], stderr=subprocess.DEVNULL)
    cases = json.loads(report)["benchmarks"]
    return Limits(**{case["name"].split("/")[1]: case["rate"] for case in cases})


def take_turn(
    subject: Subject, workload: Workload, number: int, contenders: list[Contender]
) -> Turn:
    """Gives the same new requests to each contender. Who goes first rotates."""
    shape, bits = subject.sizes()
    warm_up = WARM_UP.draw(f"before {workload.name} {number}", shape.vocabulary)
    requests = workload.draw(f"{workload.name} {number}", shape.vocabulary)
    wanted = sum(request["max_tokens"] for request in requests)
    figures = {}
    for i in range(len(contenders)):
        contender = contenders[(number + i) % len(contenders)]
        if contender is contenders[0]:
            limits = measure_limits()
        figures[contender.name] = contender.time(workload.clients, warm_up, requests)
        if (made := figures[contender.name]["output_tokens"]) != wanted:
            raise SystemExit(f"{contender.name} made {made} tokens of {wanted} in {workload.name}")
    return Turn(
        model=subject.name,
        bits=subject.bits,
        file=subject.label,
        workload=workload.name,
        tokens=workload.tokens(requests),
        least_seconds=shape.least_seconds(workload, requests, bits, limits),
        limits=asdict(limits),
        figures={contender.name: figures[contender.name] for contender in contenders},
    )


def take_turns(options: argparse.Namespace, subject: Subject) -> Iterator[Turn]:
    kinds: list[type[Contender]] = [SardineContender]
    kinds += (PEERS[name] for name in options.peers if not subject.file or name == "llama.cpp")
    kinds += [QuantizeContender] if subject.file and subject.model else []
    workloads = [WORKLOADS[name] for name in options.workloads]
    with contextlib.ExitStack() as stack:
        contenders = [
            stack.enter_context(contextlib.closing(kind(subject, options.threads)))
            for kind in kinds
        ]
        if options.baseline:
            contenders.append(BaselineContender(subject, options.threads, options.baseline))
        for round_ in range(options.rounds):
            for workload in (each.shortened() if options.short else each for each in workloads):
                for repeat in range(workload.repeats):
                    number = round_ * workload.repeats + repeat
                    yield take_turn(subject, workload, number, contenders)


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


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("./run compare", description=__doc__)
    parser.add_argument(
        "--models",
        nargs="+",
        default=MODELS,
        help=f"folders, hub ids, GGUF files, or random weights: {', '.join(random_gguf.SHAPES)}",
    )
    parser.add_argument("--bits", nargs="+", type=int, choices=[16, 8], default=[16, 8])
    parser.add_argument(
        "--gguf",
        nargs="+",
        type=str.lower,
        metavar="TYPE",
        help="in place of --bits: llama-quantize's types, such as Q4_K_M",
    )
    parser.add_argument(
        "--short", action="store_true", help="a third of the requests, and half of long"
    )
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--baseline", type=Path, help="another build's sardine, as one more peer")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--save", type=Path, help="a new file, to take each turn as it ends")
    parser.add_argument("--load", nargs="+", type=Path, help="report on saved files; run nothing")
    parser.add_argument("--plot", type=Path, help="an SVG or PNG file to draw the result in")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.save and options.save.exists():
        parser.error(f"{options.save} exists already")
    for path in (options.save, options.plot):
        if path and not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent}")
    options.threads = keep_one_thread_a_core()
    return options


def run(options: argparse.Namespace) -> list[Turn]:
    turns = []
    for model in options.models:
        for subject in subjects_of(options, model):
            for turn in take_turns(options, subject):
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
