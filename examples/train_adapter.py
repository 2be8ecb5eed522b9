"""Trains a LoRA adapter on the server's rollouts, and has the server load it after each round.

openssl rand -hex 24 >admin.key
sardine serve HuggingFaceTB/SmolLM2-135M-Instruct --admin-key-file admin.key
python examples/train_adapter.py HuggingFaceTB/SmolLM2-135M-Instruct admin.key

The reward is the share of digits in a reply, and the loss is a plain policy gradient.
"""

import argparse
import json
import sys
import tempfile
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

POLICY = "policy"
PROMPTS = ["The catch came to", "High water is at", "The boat is"]
GROUP = 16  # Rollouts for each prompt.
TOKENS = 8


@dataclass
class Server:
    url: str
    key: str

    def post(self, path: str, **body: object) -> Any:
        headers = {"Authorization": f"Bearer {self.key}", "Content-Type": "application/json"}
        request = urllib.request.Request(self.url + path, json.dumps(body).encode(), headers)
        try:
            with urllib.request.urlopen(request) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as error:
            sys.exit(f"{path}: {error.read().decode()}")


@dataclass
class Group:
    """The rollouts of one prompt."""

    tokens: list[list[int]]  # Each with the prompt.
    logprobs: list[list[float]]
    rewards: torch.Tensor


def reward(text: str) -> float:
    return sum(letter in "0123456789" for letter in text) / max(1, len(text))


def roll_out(server: Server, prompt: str, seed: int) -> Group:
    sampling = {"temperature": 1, "top_p": 1, "top_k": 0, "repetition_penalty": 1, "seed": seed}
    choices = server.post(
        "/v1/completions",
        model=POLICY,
        prompt=prompt,
        n=GROUP,
        max_tokens=TOKENS,
        ignore_eos=True,
        logprobs=0,
        return_token_ids=True,
        **sampling,
    )["choices"]
    return Group(
        [choice["prompt_token_ids"] + choice["token_ids"] for choice in choices],
        [choice["logprobs"]["token_logprobs"] for choice in choices],
        torch.tensor([reward(choice["text"]) for choice in choices]),
    )


def score(server: Server, group: Group) -> list[list[float]]:
    choices = server.post(
        "/v1/completions", model=POLICY, prompt=group.tokens, max_tokens=0, echo=True, logprobs=0
    )["choices"]
    return [choice["logprobs"]["token_logprobs"][-TOKENS:] for choice in choices]


def logprobs_of(model: torch.nn.Module, group: Group) -> torch.Tensor:
    tokens = torch.tensor(group.tokens)
    logits: torch.Tensor = model(tokens[:, :-1], logits_to_keep=TOKENS).logits
    return logits.log_softmax(-1).gather(-1, tokens[:, -TOKENS:, None])[..., 0]


def learn(model: torch.nn.Module, groups: list[Group]) -> float:
    """Adds the gradients. Gives the largest gap between PyTorch's logprobs and the server's."""
    gap = 0.0
    for group in groups:
        advantages = (group.rewards - group.rewards.mean()) / (group.rewards.std() + 1e-6)
        logprobs = logprobs_of(model, group)
        torch.autograd.backward(-(advantages[:, None] * logprobs).mean())
        gap = max(gap, (logprobs - torch.tensor(group.logprobs)).abs().max().item())
    return gap


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains an adapter on a server's rollouts.")
    parser.add_argument("model", help="the folder or id that the server was started with")
    parser.add_argument("key_file", type=Path, help="a file that starts with an admin key")
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--learning-rate", type=float, default=1e-3)
    options = parser.parse_args()
    server = Server(options.url, options.key_file.read_text().split()[0])

    torch.manual_seed(0)
    base = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    model = get_peft_model(base, LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.Adam(trained, options.learning_rate)

    for number in range(options.rounds):
        # The server copies the adapter, so the folder is needed only during the call.
        with tempfile.TemporaryDirectory() as folder:
            model.save_pretrained(folder, save_embedding_layers=False)
            server.post(
                "/v1/load_lora_adapter", lora_name=POLICY, lora_path=folder, load_inplace=True
            )
        groups = [roll_out(server, prompt, seed=number) for prompt in PROMPTS]
        if any(score(server, group) != group.logprobs for group in groups):
            sys.exit("a rollout's logprobs differ from those of scoring it")
        optimizer.zero_grad()
        gap = learn(model, groups)
        optimizer.step()
        mean = torch.cat([group.rewards for group in groups]).mean()
        print(f"round {number}: reward {mean:.3f}, PyTorch's logprobs within {gap:.6f}", flush=True)


if __name__ == "__main__":
    main()
