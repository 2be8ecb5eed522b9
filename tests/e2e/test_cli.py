"""The commands, the example configs, and what ends start-up."""

import json
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

from checkpoints import edit_json
from mock_hub import MockHub
from paths import ROOT, SARDINE
from server import FREE_PORTS, PATIENCE, Server, environment, run

GREEDY = ["--temperature", 0, "--max-tokens", 12]


def only_line(result):
    assert result.returncode == 1
    assert result.stdout == ""
    [line] = result.stderr.splitlines()
    return line


def test_generate_and_info_work_alone_and_against_a_server(tiny_model, tiny):
    text = tiny.generate("Good day", 12, stopping={"ignore_eos": False}).choices[0].text
    remote = ["--grpc-port", tiny.port]

    def printed(*args, **options):
        command = [SARDINE, "generate", *map(str, [*args, *GREEDY])]
        return subprocess.check_output(command, env=environment(), **options).decode()

    assert printed(tiny_model, "Good day") == text + "\n"
    assert printed("Good day", *remote) == text + "\n"
    assert printed("-", *remote, input=b"\xef\xbb\xbfGood day") == text + "\n"
    assert run("info", tiny_model).stdout == run("info", *remote).stdout
    assert json.loads(run("info", *remote).stdout)["vocab_size"] == 300
    assert "top_p must be from 0 to 1" in only_line(run("generate", "a", "--top-p", 2, *remote))
    assert "UTF-8" in only_line(run("generate", "\udcff", *remote))


def test_health_says_serving_or_names_the_address(tiny):
    result = run("health", env={"SARDINE_GRPC_PORT": str(tiny.port)})
    assert (result.returncode, result.stdout) == (0, "SERVING\n")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        assert f"127.0.0.1:{port}" in only_line(run("health", "--grpc-port", port))


def test_no_command_goes_through_a_proxy(model_copy):
    (model_copy / "chat_template.jinja").write_text("{{ messages[-1].content }}")
    with socket.create_server(("127.0.0.1", 0)) as proxy, Server(model_copy) as server:
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        env = dict.fromkeys(["https_proxy", "http_proxy", "grpc_proxy", "all_proxy"], url)
        env |= dict.fromkeys(["no_proxy", "NO_PROXY", "no_grpc_proxy"], "")
        env["SARDINE_GRPC_PORT"] = str(server.port)
        load = ["--vocab=300", "--requests=1", "--warmup=0", "--output-tokens=1"]
        for command in [
            ["info"],
            ["generate", "a", *GREEDY],
            ["chat", *GREEDY],
            ["health"],
            ["bench", server.url, f"grpc://{server.address}", *load],
        ]:
            done = run(*command, env=env, input="a\n")
            assert done.returncode == 0, done.stderr
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


@pytest.mark.parametrize("address", ["[::1]", "[::ffff:127.0.0.1]"])
def test_an_ipv6_address_may_have_brackets(address):
    with Server("--no-model", "--host", address) as server:
        assert server.address == f"{address}:{server.port}"
        assert "beyond this machine" not in server.log()
        assert run("health", "--host", address, "--grpc-port", server.port).returncode == 0


def test_output_that_cannot_be_written_is_a_failure(tiny):
    with Path("/dev/full").open("w") as full:
        command = [SARDINE, "info", f"--grpc-port={tiny.port}"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, env=environment())
    assert (done.returncode, done.stderr) == (1, b"sardine: cannot write to standard output\n")


def test_usage():
    assert re.fullmatch(r"sardine \d+\.\d+\.\d+\n", run("--version").stdout)
    assert run().returncode == 2
    result = run("serve", "--max-seq=3")
    assert result.returncode == 2
    assert "--max-seq" in result.stderr


def test_the_manual_lists_each_setting_with_its_default():
    manual = (ROOT / "docs/settings.md").read_text().split("## Come from")[0]
    usage = run("serve", "--help").stdout
    flags = set(re.findall(r"^  --([a-z-]+)", usage, re.MULTILINE)) - {"config"}
    rows = dict(re.findall(r"^\| `--([a-z-]+)` \| (.*?) \|", manual, re.MULTILINE))
    assert rows.keys() == flags
    for flag, default in re.findall(r"--([a-z-]+) .*\(default: ([a-z0-9.]+)\)", usage):
        assert rows[flag] == f"`{default}`"


@pytest.mark.parametrize("config", sorted((ROOT / "configs").glob("*.json")), ids=lambda p: p.name)
def test_the_example_configs_serve(config, tiny_model):
    with Server(tiny_model, "--config", config, "--host", "127.0.0.1") as server:
        assert server.generate("a").choices


def test_a_config_as_windows_saves_it_and_a_misspelt_key(tiny_model, tmp_path):
    config = tmp_path / "config.json"
    text = json.dumps({"model": str(tiny_model), "max-seqs": 3, "max_queue": 4}, indent=1)
    config.write_text(f"\n{text}\n\n", encoding="utf-8-sig", newline="\r\n")
    with Server("--config", config) as server:
        assert server.load().queue.capacity == 7
    config.write_text('{"kv-dtpye": "f32"}')
    line = only_line(run("serve", tiny_model, "--config", config))
    assert line == f"sardine: {config}: kv-dtpye is not a setting; did you mean kv-dtype?"


def test_a_port_in_use_is_an_error(tiny_model, tiny):
    line = only_line(run("serve", tiny_model, "--grpc-port", tiny.port))
    assert line == f"sardine: cannot listen on {tiny.address}: Address already in use"
    line = only_line(run("serve", "no/model", "--grpc-port", 0, "--http-port", tiny.http_port))
    assert line == f"sardine: cannot listen on 127.0.0.1:{tiny.http_port}: Address already in use"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    line = only_line(run("serve", "no/model", "--grpc-port", port, "--http-port", port))
    assert line == f"sardine: gRPC and HTTP cannot both listen on 127.0.0.1:{port}"


def test_a_template_that_cannot_be_read_is_a_warning_unless_it_was_asked_for(model_copy, tiny):
    assert "chats will be refused" not in tiny.log()
    template = model_copy / "chat_template.jinja"
    template.write_text("{% if %}")
    assert str(template) in start_error(model_copy, "--chat-template", template)
    with Server(model_copy) as server:
        assert "chats will be refused" in server.log()
        assert server.generate("a").choices


def start_error(folder, *flags):
    return only_line(run("serve", folder, *FREE_PORTS, *flags))


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
@pytest.mark.parametrize("damage", ["missing", "empty", "cut", "corrupt"])
def test_a_damaged_file_is_named(model_copy, name, damage):
    path = model_copy / name
    content = path.read_bytes()
    path.unlink()
    if damage != "missing":
        half = content[: len(content) // 2]
        path.write_bytes({"empty": b"", "cut": half, "corrupt": b"\x89\n" + content[2:]}[damage])
    assert str(path) in start_error(model_copy)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", {"model_type": "mamba"}, 'model_type = "mamba" is not supported'),
        ("config.json", {"hidden_act": "mish"}, 'hidden_act = "mish" is not supported'),
        ("config.json", {"rope_parameters": {"rope_type": "dynamic"}}, '"dynamic" is not'),
        ("config.json", {"hidden_size": 64}, "has shape [300, 48], and the model's config implies"),
        ("config.json", {"num_hidden_layers": 4}, "model.layers.3.input_layernorm.weight is"),
        ("generation_config.json", {"num_beams": 3}, "num_beams = 3 is not supported"),
        ("tokenizer.json", {"normalizer": {"type": "Novel"}}, '"Novel" is not supported'),
    ],
)
def test_a_setting_that_we_lack_is_refused(model_copy, file, change, message):
    edit_json(model_copy / file, **change)
    assert message in start_error(model_copy)


def test_missing_and_unexplained_tensors_are_named(model_copy):
    path = model_copy / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    bias = "model.layers.1.self_attn.q_proj.bias"
    save_file(tensors | {bias: tensors["model.norm.weight"].clone()}, path)
    assert f'"{bias}" has no place' in start_error(model_copy)
    del tensors["lm_head.weight"]
    save_file(tensors, path)
    assert "tensor lm_head.weight is missing" in start_error(model_copy)


def test_settings_that_cannot_hold_are_named(tiny_model):
    assert "auto, cpu, cuda" in start_error(tiny_model, "--device", "tpu")
    assert "limit is 200000" in start_error(tiny_model, "--max-model-len", 200001)
    flags = ["--max-model-len", 512, "--kv-cache-tokens", 128]
    assert "more than kv-cache-tokens" in start_error(tiny_model, *flags)


def test_a_hub_model_shows_progress_and_then_needs_no_network(tiny_model, tmp_path):
    with MockHub() as hub:
        hub.publish("org/tiny", tiny_model)
        env = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        with Server("org/tiny", env=env) as server:
            assert 'downloading "model.safetensors": 100%' in server.log()
        requests = len(hub.requests)
        with Server("org/tiny", env=env) as server:
            assert server.generate("a").choices
        assert len(hub.requests) == requests


def test_a_signal_during_loading_ends_the_process(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        silent_hub.settimeout(PATIENCE)
        endpoint = f"http://127.0.0.1:{silent_hub.getsockname()[1]}"
        env = environment(HF_ENDPOINT=endpoint, HF_HUB_CACHE=str(tmp_path), HF_HUB_OFFLINE="0")
        process = subprocess.Popen([SARDINE, "serve", "org/tiny", *FREE_PORTS], env=env)
        try:
            with silent_hub.accept()[0]:
                process.terminate()
                assert process.wait(PATIENCE) == 128 + signal.SIGTERM
        finally:
            process.kill()
