"""The parts of gpu_check.py that serve a random model, on one GPU and on two."""

import contextlib
import http.client
import json
import random
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from gpu_report import Report
from gpu_sizes import Sizes

COMPARED_REQUESTS = 8
GROUP_LAYERS = 4


def shapes_by_shard(s: Sizes) -> Iterator[dict[str, tuple[int, ...]]]:
    table = (s.vocabulary, s.hidden)
    yield {"model.embed_tokens": table, "model.norm": (s.hidden,), "lm_head": table}
    kv, up = (s.kv_heads * s.head_dim, s.hidden), (s.intermediate, s.hidden)
    layer: dict[str, tuple[int, ...]] = {
        "input_layernorm": (s.hidden,),
        "self_attn.q_proj": (s.hidden, s.hidden),
        "self_attn.k_proj": kv,
        "self_attn.v_proj": kv,
        "self_attn.o_proj": (s.hidden, s.hidden),
        "post_attention_layernorm": (s.hidden,),
        "mlp.gate_proj": up,
        "mlp.up_proj": up,
        "mlp.down_proj": up[::-1],
    }
    for index in range(s.layers):
        yield {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}


def save_random_llama(s: Sizes, device: str, folder: Path) -> None:
    def weights(shape: tuple[int, ...]) -> torch.Tensor:
        noise = torch.randn(shape, device=device, dtype=torch.bfloat16)
        return (1 + noise / 10 if len(shape) == 1 else noise / shape[1] ** 0.5).cpu()

    torch.manual_seed(0)
    files: dict[str, str] = {}
    for index, shapes in enumerate(shapes_by_shard(s)):
        tensors = {f"{name}.weight": weights(shape) for name, shape in shapes.items()}
        save_file(tensors, folder / f"{index}.safetensors")
        files |= dict.fromkeys(tensors, f"{index}.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "num_hidden_layers": s.layers,
        "hidden_size": s.hidden,
        "intermediate_size": s.intermediate,
        "num_attention_heads": s.heads,
        "num_key_value_heads": s.kv_heads,
        "vocab_size": s.vocabulary,
        "max_position_embeddings": s.length,
    }
    (folder / "config.json").write_text(json.dumps(config))
    tokens = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokens += [f"w{i}" for i in range(s.vocabulary - len(tokens))]
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))


@contextlib.contextmanager
def serving(command: list[str], report: Report) -> Iterator[int]:
    """Gives the HTTP port. Drafts and cache hits would flatter the times of random text."""
    flags = ["--device=cuda", "--grpc-port=0", "--http-port=0", "--host=127.0.0.1"]
    flags += ["--no-speculation", "--no-prefix-cache"]
    report.log("server", f"$ {' '.join(command)}")
    log = report.log_of("server")
    start = log.stat().st_size
    with log.open("a") as file:
        process = subprocess.Popen([*command, *flags], stdout=file, stderr=file)
    try:
        while not re.search(r"gRPC on \S+", text := log.read_bytes()[start:].decode("latin-1")):
            if process.poll() is not None or report.seconds_left() == 0:
                raise RuntimeError(f"the server did not start; see {log.name}")
            time.sleep(0.05)
        for refusal in re.findall(r"GPU \d+ does without .*", text):
            report.fail("the server", refusal)
        yield int(re.findall(r"HTTP on \S+:(\d+)", text)[0])
    finally:
        process.kill()
        process.wait()


def answers(port: int, s: Sizes, report: Report, together: bool) -> list[object]:
    """To the same few requests, one at a time or in a crowd."""

    def answer(seed: int) -> object:
        rng = random.Random(seed)
        prompt = rng.choices(range(s.vocabulary), k=rng.randint(1, 3 * s.context))
        request = {"prompt": prompt, "max_tokens": 8, "ignore_eos": True, "logprobs": 5}
        request |= {"temperature": seed % 2, "top_p": 0.9, "seed": seed}
        connection = http.client.HTTPConnection("127.0.0.1", port, report.seconds_left() + 1)
        with contextlib.closing(connection):
            headers = {"Content-Type": "application/json"}
            connection.request("POST", "/v1/completions", json.dumps(request), headers)
            reply = json.load(connection.getresponse())
        if "choices" not in reply:
            raise RuntimeError(reply["error"]["message"])
        return reply["choices"]

    if not together:
        return [answer(seed) for seed in range(COMPARED_REQUESTS)]
    crowd = range(max(s.streams, COMPARED_REQUESTS))
    with ThreadPoolExecutor(len(crowd)) as pool:
        return list(pool.map(answer, crowd))[:COMPARED_REQUESTS]


def check_server(serve: list[str], s: Sizes, device: str, report: Report) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save_random_llama(s, device, folder)
        torch.cuda.empty_cache()
        with serving([*serve, name], report) as port:
            same = answers(port, s, report, together=False) == answers(
                port, s, report, together=True
            )
            report.line(f"\nBits alone and in company: {'equal' if same else 'DIFFERENT'}.")
            if not same:
                report.fail("the server", "packing changed an answer")
            saved = report.path.with_name(f"{report.path.stem}-bench.json")
            flags = [f"--clients=1,{s.streams}", f"--vocab={s.vocabulary}", f"--json={saved}"]
            flags += [f"--prompt-tokens={s.context}", f"--output-tokens={s.context // 8}"]
            outcome = report.run("server", [serve[0], "bench", f"http://127.0.0.1:{port}", *flags])
    runs = json.loads(saved.read_text())["runs"] if outcome.status == 0 else []
    if not runs or any(run["completed"] != run["requests"] for run in runs):
        raise RuntimeError(f"sardine bench had failures; see {report.log_of('server').name}")
    report.table("Clients", "Output tokens a second", "Median TTFT, ms", "Median TPOT, ms")
    for run in runs:
        figures = run["output_tokens_per_second"], run["ttft_ms"]["p50"], run["tpot_ms"]["p50"]
        report.row(str(run["clients"]), *(f"{figure:.4g}" for figure in figures))


def check_group(serve: list[str], sizes: Sizes, device: str, report: Report) -> None:
    s = replace(sizes, layers=min(2 * sizes.layers, GROUP_LAYERS))
    with tempfile.TemporaryDirectory() as name:
        save_random_llama(s, device, Path(name))
        torch.cuda.empty_cache()
        # A cache for the crowd alone leaves the next server room, while this one's is being freed.
        command = [*serve, name, f"--kv-cache-tokens={4 * s.context * max(s.streams, 8)}"]
        with serving(command, report) as port:
            want = answers(port, s, report, together=False)
        report.table("Two GPUs", "Bits, beside one GPU's")
        for flag in ("--tensor-parallel-size=2", "--pipeline-parallel-size=2"):
            with report.attempt(flag), serving([*command, flag], report) as port:
                same = answers(port, s, report, together=True) == want
                report.row(f"`{flag}`", "equal" if same else "DIFFERENT")
                if not same:
                    report.fail(flag, "it changed an answer")
