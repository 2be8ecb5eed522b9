# ./run gpu-check. It is sourced by ./run.
# shellcheck shell=bash

readonly GPU_FOLDER=$ROOT/build-gpu-check

# Of all that the folder is built from. It needs no git, since the checkout may have been copied.
gpu_sources_digest() {
  (cd "$ROOT" && find CMake* bench cmake engine kernels tests -type f -not -name '*.py*' -print0 |
    LC_ALL=C sort -z | xargs -0 cat | sha256sum)
}

# The two programs, with the libraries that another Linux may lack.
build_gpu_folder() {
  has_nvcc || fail "building ${GPU_FOLDER##*/} needs the CUDA Toolkit, 12 or later"
  install_test_packages
  configure package -DSARDINE_TESTS=ON -DSARDINE_BENCH=ON
  cmake --build "$ROOT/build-package" --target gpu_test gpu_bench >&2
  rm -rf "$GPU_FOLDER"
  mkdir -p "$GPU_FOLDER"
  local program
  for program in gpu_test gpu_bench; do
    strip -o "$GPU_FOLDER/$program" "$ROOT/build-package/$program"
    ldd "$GPU_FOLDER/$program" | awk '$2 == "=>" && $1 !~ /^lib(c|m|gcc_s|stdc\+\+)\./ {print $3}' |
      xargs -r cp -t "$GPU_FOLDER"
  done
  gpu_sources_digest >"$GPU_FOLDER/sources"
  say "built $GPU_FOLDER ($(du -sh "$GPU_FOLDER" | cut -f1))"
}

gpu_check() {
  [[ -e $GPU_FOLDER/sources && $(<"$GPU_FOLDER/sources") == "$(gpu_sources_digest)" ]] ||
    build_gpu_folder
  [[ ${1:-} != --build-only ]] || return 0
  python3 -c 'import torch' 2>/dev/null || fail "gpu-check needs a python3 that has PyTorch"
  chmod +x "$GPU_FOLDER"/gpu_*  # Some ways of copying a folder drop this.
  LD_LIBRARY_PATH=$GPU_FOLDER${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
    exec python3 "$ROOT/bench/gpu_check.py" --programs "$GPU_FOLDER" "$@"
}
