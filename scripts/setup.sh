# What ./run installs, and how. It is sourced with ROOT set to the checkout.
# shellcheck shell=bash disable=SC2034  # The lists are used by ./run.

# Debian 12's default Boost is too old for the HTTP server.
BOOST=
! grep -qsx 'VERSION_CODENAME=bookworm' /etc/os-release || BOOST=1.81
readonly BOOST

readonly SERVER_PACKAGES=(
  ca-certificates cmake g++ ninja-build pkg-config
  libgrpc++-dev libprotobuf-dev protobuf-compiler protobuf-compiler-grpc
  libabsl-dev libcli11-dev libcurl4-openssl-dev libhwy-dev libpcre2-dev libspdlog-dev libssl-dev
  libutf8proc-dev nlohmann-json3-dev prometheus-cpp-dev "libboost$BOOST-dev"
  libexif-dev libjpeg-dev libpng-dev libwebp-dev zlib1g-dev
)
readonly TEST_PACKAGES=(
  ccache curl libbenchmark-dev libgmock-dev libgtest-dev python3-dev python3-venv util-linux
)
readonly END_TO_END_PACKAGES=(dpkg-dev file git iproute2 lintian openssl systemd)
# For running the kernels of other processors on x86.
readonly EMULATION_PACKAGES=(g++-aarch64-linux-gnu libsimde-dev qemu-user)

# Outside the checkout, so that every clone shares them. ccache keeps its own folder beside these.
readonly CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/sardine
readonly VENV=$CACHE/venv

say() { echo "run: $*" >&2; }

fail() {
  say "$@"
  exit 1
}

as_root() {
  if [[ $EUID -eq 0 ]]; then
    "$@"
  elif command -v sudo >/dev/null; then
    sudo "$@"
  else
    fail "this needs root, and there is no sudo: $*"
  fi
}

is_installed() { dpkg-query -W -f '${Status}\n' "$1" 2>/dev/null | grep -q 'ok installed'; }

update_package_lists() {
  [[ -n ${lists_are_fresh:-} ]] || as_root apt-get update -qq >&2
  lists_are_fresh=yes
}

install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    say "this is not Debian or Ubuntu, so install your system's equivalents of: $*"
    return
  fi
  local package missing=()
  for package in "$@"; do
    is_installed "$package" || missing+=("$package")
  done
  [[ ${#missing[@]} -gt 0 ]] || return 0
  say "installing with apt: ${missing[*]}"
  update_package_lists
  # Boost's headers replace those of another version, which is for the machine's owner to allow.
  local keep=(--no-remove)
  [[ -z ${CI:-} ]] || keep=()
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${keep[@]}" "${missing[@]}" >/dev/null
}

install_test_packages() { install_packages "${SERVER_PACKAGES[@]}" "${TEST_PACKAGES[@]}"; }

# Puts the distribution's HAProxy and Prometheus on the path. Installing them would start them as
# services, so only what they depend on is installed.
unpack_daemons() {
  local folder=$CACHE/daemons deb depends names=(haproxy prometheus)
  command -v dpkg-query >/dev/null || return 0
  if [[ ! -e $folder/whole ]]; then
    update_package_lists
    [[ -z $(apt-cache search --names-only '^promtool$') ]] || names+=(promtool)
    say "unpacking in $folder: ${names[*]}"
    rm -rf "$folder"
    mkdir -p "$folder"
    (cd "$folder" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "${names[@]}")
    for deb in "$folder"/*.deb; do dpkg-deb --extract "$deb" "$folder"; done
    touch "$folder/whole"
  fi
  for deb in "$folder"/*.deb; do
    depends=$(dpkg-deb --field "$deb" Depends)
    [[ -n $depends ]] || continue
    ! dpkg-checkbuilddeps -I -d "$depends" /dev/null 2>/dev/null || continue
    say "installing with apt what ${deb##*/} depends on"
    update_package_lists
    as_root env DEBIAN_FRONTEND=noninteractive \
      apt-get satisfy -y -qq --no-install-recommends --no-remove "$depends" >/dev/null
  done
  PATH=$folder/usr/sbin:$folder/usr/bin:$PATH
}

# Programs that Debian lacks. The tests that need one are skipped without it, and in CI they fail.
install_conda_programs() {
  local folder=$CACHE/conda
  local names=(docker-compose etcd grpcurl kubernetes-client kubernetes-server 'llama.cpp=*=cpu*')
  command -v micromamba >/dev/null || return 0
  if ! grep -qsxF "${names[*]}" "$folder/whole"; then
    say "installing with micromamba, in $folder: ${names[*]}"
    rm -rf "$folder"
    if ! micromamba create -y -q -p "$folder" -c conda-forge "${names[@]}" >&2; then
      say "conda-forge does not offer all of them here"
      return 0
    fi
    echo "${names[*]}" >"$folder/whole"
  fi
  PATH=$PATH:$folder/bin
}

# For the web page's tests. Ubuntu has it only as a snap, so there they use one that is on the path.
install_browser() {
  ! grep -qsx 'ID=debian' /etc/os-release || install_packages chromium fonts-dejavu-core
}

# Runs the linter and formatter of the web page's files. Debian lacks it.
run_biome() {
  local version=2.4.10
  local folder=$CACHE/biome-$version
  if [[ ! -x $folder/bin/biome ]]; then
    if ! command -v micromamba >/dev/null; then
      [[ -z ${CI:-} ]] || fail "there is no micromamba to install biome with"
      say "leaving out the web page's files, since there is no micromamba to install biome with"
      return 0
    fi
    say "installing with micromamba, in $folder: biome=$version"
    rm -rf "$folder"
    micromamba create -y -q -p "$folder" -c conda-forge "biome=$version" >&2
  fi
  "$folder/bin/biome" "$@"
}

has_nvcc() { PATH=$PATH:/usr/local/cuda/bin command -v "${CUDACXX:-nvcc}" >/dev/null; }

# In a folder of its own, since PyTorch pins other versions of the same packages.
install_nvcc() {
  local list=$ROOT/.ci/cuda-requirements.txt folder
  folder=$CACHE/cuda-$(sha256sum <"$list" | cut -c1-16)
  if [[ ! -e $folder/nvidia/cu13/lib64 ]]; then
    make_venv
    say "installing with pip, in $folder: $(grep -v '^#' "$list" | xargs)"
    "$VENV/bin/python" -m pip install --quiet --upgrade --target "$folder" --requirement "$list"
    ln -s lib "$folder/nvidia/cu13/lib64"  # Where nvcc looks.
  fi
  export CUDACXX=$folder/nvidia/cu13/bin/nvcc
}

# The emulator runs what nvcc has made, as cuobjdump prints it.
install_cuda_tools() {
  install_packages python3-venv
  has_nvcc || install_nvcc
  install_python tests/cuobjdump-requirements.txt
  local packages
  packages=$("$VENV/bin/python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
  export CMAKE_PROGRAM_PATH=$packages/nvidia/cu13/bin${CMAKE_PROGRAM_PATH:+:$CMAKE_PROGRAM_PATH}
}

# Sets CLANG to the newest version on offer. From 21 on, clang-tidy skips system headers and is
# several times faster.
install_clang_tools() {
  for CLANG in 22 21 20 19; do
    if ! is_installed "clang-tidy-$CLANG"; then
      update_package_lists
      [[ -n $(apt-cache search --names-only "^clang-tidy-$CLANG\$") ]] || continue
    fi
    install_packages "clang-format-$CLANG" "clang-tidy-$CLANG"
    return
  done
  fail "clang-tidy 19 or later is not on offer"
}

make_venv() { "$VENV/bin/python" -m pip --version &>/dev/null || python3 -m venv --clear "$VENV"; }

# Installs a requirements file, given from the checkout's root, unless it is there already. Any
# further arguments are pip's.
install_python() {
  local stamp
  stamp=$VENV/installed-$(sha256sum <"$ROOT/$1" | cut -c1-16)
  make_venv
  [[ ! -e $stamp ]] || return 0
  say "installing with pip, in $VENV: $(grep -v '^#' "$ROOT/$1" | xargs)"
  "$VENV/bin/python" -m pip install --quiet --no-compile --requirement "$ROOT/$1" "${@:2}"
  touch "$stamp"
}
