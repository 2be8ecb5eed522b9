"""What every quantized format is held to."""

import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from checkpoints import VOCABULARY
from paths import BUILD
from server import FREE_PORTS, PATIENCE, Server, pb, run

PROMPTS = [random.Random(n).choices(range(3, VOCABULARY), k=n) for n in (2, 11, 37)]
DEVICES = {"cpu": {}, "cuda": {"program": BUILD / "sardine_emulated"}}


def held_weights(model, shapes):
    """By name, as the CPU backend holds them. A shape of three is a stack."""
    lines = [
        f"{name} {shape[-2]} {shape[-1]} {i} {shape[0] if len(shape) == 3 else 0}\n"
        for name, shape in shapes.items()
        for i in range(shape[0] if len(shape) == 3 else 1)
    ]
    command = [BUILD / "weights_driver", model]
    done = subprocess.run(
        command, input="".join(lines).encode(), capture_output=True, timeout=PATIENCE
    )
    assert done.returncode == 0, done.stderr
    values = torch.from_numpy(np.frombuffer(done.stdout, np.float32).copy())
    parts = values.split([int(np.prod(shape)) for shape in shapes.values()])
    return {
        name: part.reshape(shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)
    }


def scores(server, ids):
    request = pb.ScoreRequest(inputs=[{"tokens": {"ids": ids}}])
    reply = server.stub.Score(request, timeout=PATIENCE)
    return torch.tensor([token.logprob for token in reply.scores[0].logprobs])


@torch.no_grad()
def reference_scores(model, ids):
    return model(torch.tensor([ids])).logits[0].log_softmax(-1)[range(len(ids) - 1), ids[1:]]


def check_serving(model, reference, device):
    """Logprobs are near the reference's, and keep their bits in a crowd. Gives the format."""

    def ask(server, prompt):
        sampling = {"temperature": 0.7, "seed": 1}
        return server.generate(prompt, 4, logprobs=5, sampling=sampling).choices

    flags, options = [model, "--device", device], DEVICES[device]
    with Server(*flags, "--no-prefix-cache", "--no-speculation", **options) as server:
        info = server.stub.GetModelInfo(pb.GetModelInfoRequest())
        error = (
            (scores(server, PROMPTS[-1]) - reference_scores(reference, PROMPTS[-1])).abs().mean()
        )
        alone = [ask(server, prompt) for prompt in PROMPTS]
    print(f"mean error of a logprob in {info.dtype} on {info.backend}: {error:.2g}")
    assert info.backend.startswith(device) and error < 0.1
    with (
        Server(*flags, "--max-batch-tokens=9", "--threads=1", **options) as server,
        ThreadPoolExecutor(3) as pool,
    ):
        assert list(pool.map(ask, [server] * len(PROMPTS), PROMPTS)) == alone
    return info.dtype


def refusal(model, *flags, **options):
    """The one line with which the server does not start."""
    done = run("serve", model, *FREE_PORTS, *flags, **options)
    assert done.returncode == 1 and done.stderr.count("\n") == 1, done.stderr
    return done.stderr
