"""The installed tree and the Debian packages hold all that they need, and work on their own."""

import re
from fnmatch import fnmatch

import pytest

from daemons import get
from outside import blocks, build_and_run, build_settings, files_under, repository, require, succeed
from paths import BUILD, ROOT
from server import Server, run

LIBRARY = "libsardine-attention0.1"
LIBRARY_EXAMPLE = blocks("attention-api.md", "cpp")[0]
LIBRARY_OUTPUT = "1 1.5 3 3.5 4.5 \n"
PAGE = ROOT / "server/api/page/files/index.html"
SERVER_FILES = {
    "bin/sardine",
    "lib/systemd/system/sardine.service",
    "share/sardine/proto/sardine/v1/admin.proto",
    "share/sardine/proto/sardine/v1/attention.proto",
    "share/sardine/proto/sardine/v1/inference.proto",
    "share/sardine/prometheus/alerts.yml",
    *(f"share/doc/sardine/{name}" for name in ["README.md", "CHANGELOG.md", "LICENSE"]),
    *(f"share/doc/sardine/docs/{name}" for name in files_under(ROOT / "docs")),
    *(f"share/sardine/haproxy/{name}" for name in files_under(ROOT / "docker/haproxy")),
    *(f"share/sardine/configs/{name}" for name in files_under(ROOT / "configs")),
}
INSTALLED_FILES = SERVER_FILES | {"share/man/man1/sardine.1"}
PACKAGED_FILES = SERVER_FILES | {
    "share/doc/sardine/changelog.gz",
    "share/doc/sardine/copyright",
    "share/man/man1/sardine.1.gz",
}


@pytest.fixture(scope="module")
def debs(tmp_path_factory):
    """By package name. The umask is one that would hide the files from their users."""
    require("dpkg-deb", "dpkg-shlibdeps", "file")
    folder = tmp_path_factory.mktemp("debs")
    succeed("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder, umask=0o077)
    return {path.name.split("_")[0]: path for path in folder.glob("*.deb")}


@pytest.fixture(scope="module")
def unpacked(debs, tmp_path_factory):
    """The root of each package's files."""
    roots = {name: tmp_path_factory.mktemp(name) for name in debs}
    for name, root in roots.items():
        succeed("dpkg-deb", "--extract", debs[name], root)
    return roots


def names_in(relations):
    return set(re.findall(r"(?:^|[,|] )([^\s,]+)", relations))


def assert_serves(prefix, model, reference):
    config = prefix / "share/sardine/configs/low-latency.json"
    with Server(model, "--config", config, program=prefix / "bin/sardine") as server:
        assert server.load().queue.capacity == 8 + 16
        assert server.generate("Sardines").choices == reference.generate("Sardines").choices
        assert get(server.http_port, "/") == (200, PAGE.read_text())


def test_the_installed_server_works_wherever_it_is_moved(tiny, tiny_model, tmp_path):
    succeed("cmake", "--install", BUILD, "--component", "server", "--prefix", tmp_path / "first")
    assert files_under(tmp_path / "first") == INSTALLED_FILES
    assert_serves((tmp_path / "first").rename(tmp_path / "second"), tiny_model, tiny)


def test_the_packaged_server_works(unpacked, tiny, tiny_model):
    assert_serves(unpacked["sardine"] / "usr", tiny_model, tiny)


def test_the_packaged_manuals_links_lead_to_packaged_files(unpacked):
    links = []
    for page in (unpacked["sardine"] / "usr/share/doc/sardine").rglob("*.md"):
        prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
        links += [(page, link) for link in re.findall(r"\]\(([^:#)]+)[#)]", prose)]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_the_images_build_is_given_every_file_that_the_server_installs():
    given = re.findall("^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    script = (BUILD / "cmake_install.cmake").read_text()
    sources = {ROOT / name for name in re.findall(rf'"{re.escape(str(ROOT))}/([^"]+)"', script)}
    sources = {path for path in sources if not path.is_relative_to(BUILD)}
    assert ROOT / "README.md" in sources
    for source in sources:
        for file in [source / name for name in files_under(source)] or [source]:
            name = str(file.relative_to(ROOT))
            assert any(fnmatch(name, rule) or name.startswith(f"{rule}/") for rule in given), name


def test_the_packages_are_named_for_the_version(debs):
    version = run("--version").stdout.split()[-1]
    machine = succeed("dpkg", "--print-architecture").strip()
    expected = {
        f"{name}_{version}_{machine}.deb" for name in ("sardine", LIBRARY, "libsardine-dev")
    }
    assert {deb.name for deb in debs.values()} == expected


def test_every_user_can_read_the_files_and_only_root_can_write_them(debs):
    for deb in debs.values():
        for line in succeed("dpkg-deb", "--contents", deb).splitlines():
            assert re.match(r"([-d]rwxr-xr-x|-rw-r--r--|lrwxrwxrwx) root/root ", line), line


def test_lintian_has_no_error_or_warning(debs):
    require("lintian")
    succeed("lintian", "--no-cfg", "--fail-on=error,warning", *debs.values())


def test_depends_has_what_no_binary_shows(debs):
    def depends(package):
        return succeed("dpkg-deb", "--field", debs[package], "Depends")

    assert "ca-certificates" in names_in(depends("sardine"))
    assert names_in(depends("libsardine-dev")) == {LIBRARY, "libabsl-dev"}


@pytest.mark.parametrize(
    ("package", "pattern"), [("sardine", "usr/bin/sardine"), (LIBRARY, "usr/**/*.so.*.*.*")]
)
def test_depends_covers_every_library(debs, unpacked, package, pattern):
    (binary,) = unpacked[package].glob(pattern)
    sections = succeed("readelf", "--sections", "--dynamic", binary)
    assert ".symtab" not in sections and not re.search("RPATH|RUNPATH", sections)
    depends = names_in(succeed("dpkg-deb", "--field", debs[package], "Depends"))
    needed = re.findall(r"\(NEEDED\).*\[(.+)\]", sections)
    assert "libc.so.6" in needed
    found = succeed("dpkg-query", "--search", *(f"*/{library}" for library in needed))
    for library in needed:
        owners = re.findall(rf"^([^: ]+)\S* /.*/{re.escape(library)}$", found, re.MULTILINE)
        provided = succeed("dpkg-query", "--show", "--showformat=${Provides}, ", *owners)
        assert depends & (set(owners) | names_in(provided)), f"{library} is in {owners}"


def test_dpkg_installs_and_purges_the_server_without_enabling_it(debs, tmp_path):
    database = tmp_path / "var/lib/dpkg"
    database.mkdir(parents=True)
    dpkg = ["dpkg", f"--root={tmp_path}", f"--log={database / 'log'}"]
    dpkg += ["--force-not-root,depends,script-chrootless,bad-path"]

    def files():
        return {name for name in files_under(tmp_path) if not name.startswith("var/lib/dpkg/")}

    succeed(*dpkg, "--install", debs["sardine"])
    assert files() == {f"usr/{name}" for name in PACKAGED_FILES}
    enabled = tmp_path / "etc/systemd/system/multi-user.target.wants/sardine.service"
    enabled.parent.mkdir(parents=True)
    enabled.symlink_to("/usr/lib/systemd/system/sardine.service")
    succeed(*dpkg, "--purge", "sardine")
    assert not files()


def test_systemd_accepts_the_unit_and_finds_it_confined(unpacked, tmp_path):
    require("systemd-analyze")
    prefix = unpacked["sardine"] / "usr"
    text = (prefix / "lib/systemd/system/sardine.service").read_text()
    unit = tmp_path / "sardine.service"
    unit.write_text(text.replace("ExecStart=", f"ExecStart={prefix}/bin/"))
    # It only warns of a key that it does not know.
    assert "sardine" not in succeed("sh", "-c", 'systemd-analyze verify --man=no "$0" 2>&1', unit)
    succeed("systemd-analyze", "security", "--offline=true", "--threshold=25", unit)


def test_a_project_finds_the_packaged_library(debs, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(blocks("attention-api.md", "cmake")[0])
    (tmp_path / "main.cc").write_text(LIBRARY_EXAMPLE)
    for name in LIBRARY, "libsardine-dev":
        succeed("dpkg-deb", "--extract", debs[name], tmp_path / "root")
    prefix, build = tmp_path / "root/usr", tmp_path / "build"
    assert build_and_run(tmp_path, build, [f"-DCMAKE_PREFIX_PATH={prefix}"]) == LIBRARY_OUTPUT
    assert str(prefix) in succeed("ldd", build / "example")


def test_a_project_fetches_the_library_from_git(tmp_path):
    url = repository(tmp_path / "repository")
    project, fetched = tmp_path / "project", tmp_path / "fetched"
    project.mkdir()
    (project / "CMakeLists.txt").write_text(blocks("install.md", "cmake")[0].replace("URL", url))
    (project / "main.cc").write_text(LIBRARY_EXAMPLE)
    options = [f"-DFETCHCONTENT_BASE_DIR={fetched}", "-DCMAKE_BUILD_TYPE=Release"]
    first = tmp_path / "first"
    succeed("cmake", "-GNinja", "-S", project, "-B", first, *options, "-DSARDINE_CUDA=OFF")
    assert not re.search("gRPC_DIR|Protobuf_|CPACK_SOURCE", (first / "CMakeCache.txt").read_text())
    # Built where a checkout's own build is, and with its settings, every object is in ccache.
    options += build_settings(
        "CMAKE_CUDA_ARCHITECTURES", "CMAKE_CUDA_COMPILER", "SARDINE_CUDA", "SARDINE_WERROR"
    )
    assert build_and_run(project, fetched / "sardine-src/build", options) == LIBRARY_OUTPUT
