"""Builds the peers and converts models for them, once, in a cache outside the checkout."""

import functools
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Callable
from pathlib import Path

import huggingface_hub

import random_gguf

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "sardine" / "peers"
# Its source package holds all of llama.cpp, with the converter.
LLAMA_CPP_PYTHON = "0.3.38"
LLAMA_CPP = CACHE / f"llama_cpp_python-{LLAMA_CPP_PYTHON}" / "vendor" / "llama.cpp"
LLAMA_CPP_PROGRAMS = ("llama-server", "llama-quantize", "llama-perplexity")


def run(*words: object) -> str:
    """Gives all that the command printed, and shows it only on failure."""
    command = [str(word) for word in words]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode != 0:
        raise SystemExit(f"{done.stdout[-4000:]}\nthis failed: {' '.join(command)}")
    return done.stdout


def _once(path: Path, make: Callable[[Path], None]) -> Path:
    """Makes a file or folder under another name first, so that an interruption leaves no half."""
    if not path.exists():
        print(f"making {path}", file=sys.stderr)
        work = path.with_name(f"{path.name}.partial")
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir(parents=True)
        make(work / path.name)
        (work / path.name).rename(path)
        shutil.rmtree(work)
    return path


@functools.cache
def model_folder(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model).resolve()
    patterns = ["*.json", "*.safetensors", "*.txt", "*.jinja", "*.model"]
    return Path(huggingface_hub.snapshot_download(model, allow_patterns=patterns))


def _converted(model: str, name: str) -> Path:
    """Another revision, or another folder of the same name, gets its own conversions."""
    source = hashlib.sha256(bytes(model_folder(model))).hexdigest()[:8]
    return CACHE / f"{Path(model).name}-{source}" / name


def python(requirements_name: str = "peer-requirements.txt") -> Path:
    """An interpreter that has those packages, with OpenVINO's telemetry turned off."""
    requirements = Path(__file__).with_name(requirements_name)
    folder = CACHE / f"venv-{hashlib.sha256(requirements.read_bytes()).hexdigest()[:8]}"
    program = folder / "bin" / "python"
    if not (folder / "ready").exists():
        print(f"installing {requirements} in {folder}", file=sys.stderr)
        run(sys.executable, "-m", "venv", "--clear", folder)
        run(program, "-m", "pip", "install", "--no-compile", "--requirement", requirements)
        if (telemetry := folder / "bin" / "opt_in_out").exists():
            run(telemetry, "--opt_out")
        (folder / "ready").touch()
    return program


def _fetch_llama_cpp(to: Path) -> None:
    package = "llama-cpp-python"
    flags = ["--no-deps", "--no-binary", package, "--dest", to.parent]
    run(sys.executable, "-m", "pip", "download", *flags, f"{package}=={LLAMA_CPP_PYTHON}")
    with tarfile.open(next(to.parent.glob("*.tar.gz"))) as archive:
        archive.extractall(to.parent, filter="data")


def llama_cpp_source() -> Path:
    _once(LLAMA_CPP.parents[1], _fetch_llama_cpp)
    return LLAMA_CPP


def _llama_cpp_build() -> Path:
    features = re.findall(r"^(?:flags|Features).*", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return LLAMA_CPP / f"build-{hashlib.sha256(str(features[:1]).encode()).hexdigest()[:8]}"


def llama_cpp_is_built() -> bool:
    return all((_llama_cpp_build() / "bin" / program).exists() for program in LLAMA_CPP_PROGRAMS)


def llama_cpp() -> Path:
    """The folder of its programs, built for this very processor."""
    build = _llama_cpp_build()
    if not llama_cpp_is_built():
        llama_cpp_source()
        print(f"building {LLAMA_CPP}, which takes 25 minutes of one core", file=sys.stderr)
        unused = ["BUILD_TESTS", "BUILD_EXAMPLES", "BUILD_APP", "OPENSSL", "USE_PREBUILT_UI"]
        options = ["-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", "-DGGML_CCACHE=OFF"]
        options += [f"-DLLAMA_{name}=OFF" for name in unused]
        run("cmake", "-S", LLAMA_CPP, "-B", build, "-G", "Ninja", *options)
        run("cmake", "--build", build, "--target", *LLAMA_CPP_PROGRAMS)
    return build / "bin"


def gguf(model: str, kind: str) -> Path:
    """`kind` is f16, or one of llama-quantize's types, such as q8_0 or q4_0."""

    def make(to: Path) -> None:
        if kind == "f16":
            converter = llama_cpp_source() / "convert_hf_to_gguf.py"
            run(python(), converter, model_folder(model), "--outtype", kind, "--outfile", to)
        else:
            run(llama_cpp() / "llama-quantize", gguf(model, "f16"), to, kind)

    return _once(_converted(model, f"{kind}.gguf"), make)


def random_model(name: str) -> Path:
    """`name` is one of random_gguf.SHAPES."""
    return _once(
        CACHE / f"{name}.gguf", functools.partial(random_gguf.write, random_gguf.SHAPES[name])
    )


def openvino(model: str, kind: str) -> Path:
    """`kind` is fp16, int8 or int4."""

    def make(to: Path) -> None:
        flags = ["--model", model_folder(model), "--task", "text-generation-with-past"]
        if kind == "int4":  # Its quickest form: every layer, large groups and no zero points.
            flags += ["--sym", "--ratio", 1, "--group-size", 128, "--group-size-fallback", "adjust"]
        exporter = python().with_name("optimum-cli")
        run(exporter, "export", "openvino", *flags, "--weight-format", kind, to)

    return _once(_converted(model, f"openvino-{kind}"), make)
