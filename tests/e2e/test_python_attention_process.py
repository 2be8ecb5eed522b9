"""The Python package in its process: memory, threads, forks, the emulated GPU and installing."""

import re
import sys
import textwrap
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from attention_package import environment, sa
from outside import blocks, build_settings, pip, repository, succeed
from paths import BUILD


def run(code, env=None):
    """What a new interpreter prints."""
    start = "import os, numpy as np, sardine_attention as sa\n"
    return succeed(sys.executable, "-c", start + textwrap.dedent(code), env=env or environment())


def test_no_tensor_is_copied():
    """A tensor takes 64 MiB. Those that are only read take no memory, as they are never written."""
    grown = run("""
        import re, torch
        def peak():
            return int(re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1]) >> 10
        qkv = np.zeros((1 << 15, 3, 8, 64), np.float32).swapaxes(0, 1)
        heads_first = np.zeros((3, 1 << 12, 8, 8, 64), np.float32).swapaxes(2, 3)
        out, ends = np.ones(qkv.shape[1:], np.float32), np.arange(0, (1 << 15) + 1, 8)
        sa.attention(*torch.zeros(3, 8, 8, 64))
        before = peak()
        for library in np.asarray, torch.from_numpy:
            sa.attention(*library(qkv), cu_seqlens_q=ends, out=library(out))
            sa.attention(*library(heads_first), out=library(out).reshape(-1, 8, 8, 64))
        assert not out.any()
        in_place = peak()
        sa.attention(*qkv[..., ::-1], cu_seqlens_q=ends, out=out)
        print(in_place - before, peak() - in_place)
    """)
    in_place, copied = map(int, grown.split())
    assert in_place < 16 and copied > 128


def test_it_runs_on_pytorchs_threads_and_survives_forks():
    run("""
        import multiprocessing, torch
        def threads():
            return len(os.listdir("/proc/self/task"))
        q, alone = torch.randn(300, 8, 16), threads()
        torch.set_num_threads(1)
        wanted = sa.attention(q, q, q)
        assert threads() == alone
        torch.set_num_threads(4)
        idle = threads()
        assert sa.attention(q, q, q).equal(wanted) and threads() == idle + 3
        torch.ones(1 << 20).sum()
        assert threads() == idle + 3

        def same(_=None):
            return np.array_equal(sa.attention(q, q, q), wanted)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply_async(same).get(300)
        options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 300}
        assert list(torch.utils.data.DataLoader(range(4), collate_fn=same, **options)) == [True] * 4
    """)


def test_without_pytorch_it_has_threads_of_its_own_and_survives_forks():
    run("""
        import sys, threading
        q = np.random.rand(300, 8, 16).astype(np.float32)
        idle = len(os.listdir("/proc/self/task"))
        wanted = sa.attention(q, q, q, threads=3)
        assert len(os.listdir("/proc/self/task")) == idle + 2 and "torch" not in sys.modules
        stop = threading.Event()
        def keep_busy():
            while not stop.is_set():
                sa.attention(q, q, q, threads=2)
        threading.Thread(target=keep_busy).start()
        try:
            for _ in range(5):
                if os.fork() == 0:
                    os._exit(not np.array_equal(sa.attention(q, q, q, threads=3), wanted))
                assert os.wait()[1] == 0
        finally:
            stop.set()
    """)


def test_python_runs_during_a_call():
    """Another thread sees the output half written."""
    q = np.ones((4096, 4, 64), np.float32)
    out = np.zeros_like(q)
    with ThreadPoolExecutor() as pool:
        for _ in range(20):
            out[:] = 0
            call = pool.submit(sa.attention, q, q, q, out=out, causal=True, threads=1)
            seen = set()
            while not call.done():
                seen.add(out[::1024, 0, 0].tobytes())  # The GIL is held for this.
            if len(seen) > 2:
                break
    assert len(seen) > 2


def test_calls_from_several_threads():
    packs = [torch.randn(3, 50 + 37 * i, 4, 16) for i in range(16)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda qkv: sa.attention(*qkv, causal=True, threads=2), packs))
    assert all(
        sa.attention(*qkv, causal=True).equal(x) for qkv, x in zip(packs, found, strict=True)
    )


def test_tensors_on_the_emulated_gpu():
    [module] = (BUILD / "python-emulated/sardine_attention").glob("_native.*.so")
    env = environment("python-emulated", EMULATED_GPU_PTX=f"{module}.ptx")
    succeed(sys.executable, Path(__file__).with_name("emulated_tensors.py"), module, env=env)


def test_the_manuals_examples_run_and_are_well_typed(smollm, tmp_path, capsys):
    examples = blocks("pytorch.md", "python")
    for code in examples:
        exec(code.replace("HuggingFaceTB/SmolLM2-135M-Instruct", smollm), {})
        shown = "".join(f"{line}\n" for line in re.findall(r"^print\(.*  # (.*)", code, re.M))
        assert shown and capsys.readouterr().out == shown
    mistakes = "import sardine_attention as sa\nsa.attention(1, 1, 1, causal='up')\n"
    (tmp_path / "mistakes.py").write_text(mistakes)
    (tmp_path / "example.py").write_text(examples[-1])
    # Reading PyTorch's own types would take a minute.
    skipped = "[mypy]\n[mypy-torch.*,transformers.*,sardine_attention._transformers]\n"
    (tmp_path / "mypy.ini").write_text(
        skipped + "follow_imports = skip\nfollow_imports_for_stubs = 1"
    )
    check = ["sh", "-c", '"$0" -m mypy --strict . || true', sys.executable]
    report = succeed(*check, env=environment(), cwd=tmp_path)
    assert re.findall(r"(\S+): error", report) == ["mistakes.py:2"], report


def test_a_wheel_from_a_git_url_carries_its_libraries(tmp_path):
    [command] = re.findall(r'pip install "(git\+URL.*)"', "".join(blocks("pytorch.md", "sh")))
    url = command.replace("URL", repository(tmp_path / "repository"))
    # With the settings of the checkout's own build, every object is in ccache.
    names = ["CMAKE_CUDA_ARCHITECTURES", "CMAKE_CUDA_COMPILER", "CMAKE_CXX_COMPILER"]
    names += ["SARDINE_CUDA", "SARDINE_WERROR"]
    settings = [f"--config-settings=cmake.args={option}" for option in build_settings(*names)]
    pip("wheel", "--wheel-dir", tmp_path, *settings, url)
    [wheel] = tmp_path.glob("sardine_attention-*.whl")
    files = zipfile.ZipFile(wheel).namelist()
    assert {"sardine_attention/py.typed", "sardine_attention/_native.pyi"} <= set(files)
    assert all(name.startswith("sardine_attention") for name in files)
    pip("install", "--target", tmp_path / "site", wheel)
    loaded = run(
        """
        zeros, values = np.zeros((5, 1, 1), "f"), np.arange(1, 6, dtype="f").reshape(5, 1, 1)
        output = sa.attention(zeros, zeros, values, cu_seqlens_q=[0, 2, 5], causal=True, window=2)
        assert output.ravel().tolist() == [1, 1.5, 3, 3.5, 4.5]
        print(open("/proc/self/maps").read())
        """,
        environment(PYTHONPATH=str(tmp_path / "site")),
    )
    ours = set(re.findall(r"/\S*(?:absl|hwy|cudart|sardine_attention)\S*\.so\S*", loaded))
    assert len(ours) > 2 and all(Path(path).is_relative_to(tmp_path / "site") for path in ours)
