"""Runs requests through OpenVINO GenAI, which has no server, in its own process.

It takes a converted model and its settings in JSON: the scheduler's in lower case, and the device's
in upper case. Each line of its input is {"clients": N, "requests": [...]}, and is answered by a
line with the seconds taken, those after the first token, and the tokens made.
"""

import itertools
import json
import sys
import time
from typing import Any

import numpy
import openvino
import openvino_genai

REQUEST_IDS = itertools.count()


def start(pipeline: Any, request: dict[str, Any]) -> Any:
    config = openvino_genai.GenerationConfig()
    config.max_new_tokens = request["max_tokens"]
    config.ignore_eos = True
    config.do_sample = False
    ids = openvino.Tensor(numpy.array([request["prompt"]], dtype=numpy.int64))
    return pipeline.add_request(next(REQUEST_IDS), ids, config)


def run(pipeline: Any, clients: int, requests: list[dict[str, Any]]) -> dict[str, float]:
    waiting = requests[::-1]
    running: list[Any] = []
    tokens = 0
    began, first_token = time.perf_counter(), 0.0
    while waiting or running:
        while waiting and len(running) < clients:
            running.append(start(pipeline, waiting.pop()))
        pipeline.step()
        if not first_token and any(handle.can_read() for handle in running):
            first_token = time.perf_counter()
        for handle in list(running):
            if handle.get_status() != openvino_genai.GenerationStatus.RUNNING:
                tokens += len(handle.read_all()[0].generated_ids)
                running.remove(handle)
    ended = time.perf_counter()
    return {
        "seconds": ended - began,
        "decode_seconds": ended - first_token,
        "output_tokens": tokens,
    }


def main() -> None:
    folder, settings = sys.argv[1], json.loads(sys.argv[2])
    scheduler = openvino_genai.SchedulerConfig()
    for key in filter(str.islower, settings):
        setattr(scheduler, key, settings[key])
    properties = {key: settings[key] for key in filter(str.isupper, settings)}
    pipeline = openvino_genai.ContinuousBatchingPipeline(folder, scheduler, "CPU", properties)
    for line in sys.stdin:
        print(json.dumps(run(pipeline, **json.loads(line))), flush=True)


if __name__ == "__main__":
    main()
