"""What docs/attention*.md and examples/masks.txt show is what the installed programs do."""

import re
import shlex
import subprocess

import pytest

from paths import BUILD, ROOT
from server import run

DOCS = "".join(path.read_text() for path in sorted((ROOT / "docs").glob("attention*.md")))
GALLERY = (ROOT / "examples/masks.txt").read_text()
PICTURES = re.findall(r"^\$ sardine (explain .*)\n((?:[^$`\n].*\n)+)", DOCS + GALLERY, re.MULTILINE)


def block(language):
    return re.search(rf"```{language}\n(.*?)```", DOCS, re.DOTALL)[1]


def test_the_pictures_are_the_commands_own():
    assert len(PICTURES) >= 15
    for command, picture in PICTURES:
        result = run(*shlex.split(command))
        assert result.returncode == 0 and result.stdout.startswith(picture + "\n"), command


def test_explain_gives_the_kernel_and_the_saving():
    text = run("explain", "--lengths", "5,3,8", "--window", 4).stdout
    assert "kernel    cpu-plain on " in text
    assert "visible   46 cells\npadding   192 cells, of which the mask saves 76%" in text
    flags = "--lengths 600000,400000 --dtype bf16 --device auto --gpu 90"
    large = run("explain", *flags.split()).stdout
    assert "tiles of 16384x16384" in large and "cuda-plain on sm_90" in large


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ("", "needs either --lengths or --grid"),
        ("--lengths 3,-1", "--lengths: lengths holds -1"),
        ("--lengths 3,x", "--lengths"),
        ("--lengths 3 --causal up", "--causal must be one of"),
        ("--lengths 3 --tile 0", "--tile must be at least 1"),
        ("--lengths 3 --stride 2", "--stride needs --grid"),
        ("--grid 4,4 --kernel-size 5", "kernel is 5"),
        ("--lengths 3 --device cuda --gpu 90", "no kernel can do this"),
    ],
)
def test_explain_says_what_is_wrong(flags, error):
    result = run("explain", *flags.split())
    assert result.returncode != 0 and error in result.stderr


def test_the_cpp_example_builds_against_the_installed_package(tmp_path):
    prefix, build = tmp_path / "prefix", tmp_path / "build"
    (tmp_path / "CMakeLists.txt").write_text(block("cmake"))
    subprocess.run(["cmake", "--install", BUILD, "--prefix", prefix], check=True)
    headers = [f"#include <sardine/{path.name}>\n" for path in prefix.glob("include/sardine/*")]
    (tmp_path / "main.cc").write_text(block("cpp") + "".join(headers))
    configure = ["cmake", "-GNinja", "-S", tmp_path, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}"]
    subprocess.run(configure, check=True)
    subprocess.run(["cmake", "--build", build], check=True)
    assert subprocess.check_output([build / "example"], text=True) == "1 1.5 3 3.5 4.5 \n"
    libraries = subprocess.check_output(["ldd", build / "example"], text=True)
    assert str(prefix) in libraries and not re.search("grpc|protobuf|cudart", libraries)


def test_the_python_example_runs(no_model, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(block("python").replace("127.0.0.1:50051", no_model.address), {})
    assert capsys.readouterr().out == "(8, 4, 64)\n"
