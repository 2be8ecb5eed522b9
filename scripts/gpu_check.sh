# ./run gpu-check and ./run ptx-check. It is sourced by ./run.
# shellcheck shell=bash

readonly GPU_FOLDER=$ROOT/build-gpu-check

# Of all that the folder is built from. It needs no git, since the checkout may have been copied.
gpu_sources_digest() {
  (cd "$ROOT" && find CMake* base bench cmake engine kernels proto server tests -type f \
    -not -name '*.py*' -print0 | LC_ALL=C sort -z | xargs -0 cat | sha256sum)
}

# One small archive of the three programs, with the libraries that another Linux may lack, which the
# preset has them look for in their own folder. They are for the GPUs that CUDAARCHS names, or else
# for this machine's, or else for an H100.
build_gpu_folder() {
  has_nvcc || fail "building ${GPU_FOLDER##*/} needs the CUDA Toolkit, 12.4 or later"
  install_test_packages
  install_packages xz-utils
  local architectures=90a-real program
  ! nvidia-smi &>/dev/null || architectures=native
  configure gpu -DCMAKE_CUDA_ARCHITECTURES="${CUDAARCHS:-$architectures}"
  build "$ROOT/build-gpu" --target gpu_test gpu_bench sardine >&2
  rm -rf "$GPU_FOLDER"
  mkdir -p "$GPU_FOLDER/programs"
  for program in gpu_test gpu_bench sardine; do
    strip -o "$GPU_FOLDER/programs/$program" "$ROOT/build-gpu/$program"
    ldd "$ROOT/build-gpu/$program" |
      awk '$2 == "=>" && $1 !~ /^lib(c|m|resolv|gcc_s|stdc\+\+)\./ {print $3}' |
      xargs -r cp -t "$GPU_FOLDER/programs"
  done
  XZ_OPT='-2 -T0' tar -cJf "$GPU_FOLDER/programs.tar.xz" -C "$GPU_FOLDER/programs" --remove-files .
  gpu_sources_digest >"$GPU_FOLDER/sources"
  say "built $GPU_FOLDER ($(du -sh "$GPU_FOLDER" | cut -f1))"
}

rehearse_gpu_check() {
  install_cuda_tools
  configure_everything
  install_python tests/requirements.txt
  build "$ROOT/build" --target emulated_gpu_test emulated_gpu_bench sardine_emulated >&2
  exec "$VENV/bin/python" "$ROOT/bench/gpu_check.py" --programs "$ROOT/build" "$@"
}

gpu_check() {
  [[ " $* " != *' --emulated '* ]] || rehearse_gpu_check "$@"
  [[ -e $GPU_FOLDER/sources && $(<"$GPU_FOLDER/sources") == "$(gpu_sources_digest)" ]] ||
    build_gpu_folder
  [[ ${1:-} != --build-only ]] || return 0
  python3 -c 'import safetensors, tokenizers, torch' 2>/dev/null ||
    fail "gpu-check needs a python3 that has torch, safetensors and tokenizers"
  local programs status=0
  programs=$(mktemp -d)
  tar -xJf "$GPU_FOLDER/programs.tar.xz" -C "$programs"
  python3 "$ROOT/bench/gpu_check.py" --programs "$programs" "$@" || status=$?
  rm -rf "$programs"
  return "$status"
}

# ptx_check [ARCHITECTURE...]. Each compiles to PTX of its own, and ./run test sees one of them.
ptx_check() {
  [[ $# -gt 0 ]] || set -- 86 89 90a 100 120
  install_cuda_tools
  install_test_packages
  local architecture
  for architecture in "$@"; do
    [[ $architecture =~ ^[0-9]+[af]?$ ]] || fail "ptx-check takes numbers such as 90, not $architecture"
    configure gpu -DCMAKE_CUDA_ARCHITECTURES="$architecture-virtual"
    build "$ROOT/build-gpu" --target emulated_gpu_test >&2
    ctest --test-dir "$ROOT/build-gpu" --tests-regex emulated_gpu_test --output-on-failure \
      --parallel "$(nproc)"
    say "the PTX for sm_$architecture passes"
  done
}
