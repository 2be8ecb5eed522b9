# ./run serve and ./run build. It is sourced by ./run.
# shellcheck shell=bash

# The device that `sardine serve` is asked for, by these arguments or else by the environment.
asked_device() {
  local device=${SARDINE_DEVICE:-auto}
  while [[ $# -gt 0 && $1 != -- ]]; do
    [[ $1 != --device ]] || device=${2:-}
    [[ $1 != --device=* ]] || device=${1#*=}
    shift
  done
  echo "$device"
}

# The kernels need compute capability 8.0.
has_usable_gpu() {
  local gpus
  gpus=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null) || true
  grep -qE '^([89]|[1-9][0-9])\.[0-9]' <<<"$gpus"
}

configured_with_cuda() { grep -qx 'SARDINE_HAS_CUDA:INTERNAL=ON' "$ROOT/build/CMakeCache.txt"; }

# Leaves out the CUDA backend unless the server may use it. It is never taken away from a build that
# has it already, since that binary may be meant for another machine.
configure_for_device() {
  if [[ $1 == cuda ]]; then
    configure release
    configured_with_cuda || fail "--device cuda needs $CUDA_NEEDS"
  elif [[ $1 != cpu ]] && has_usable_gpu; then
    configure release
    configured_with_cuda || say "building for the CPU alone: using the GPU needs $CUDA_NEEDS"
  elif [[ -e $ROOT/build/kernels/cuda/libsardine_cuda.a ]]; then
    configure release
  else
    configure cpu
  fi
}

readonly CUDA_NEEDS="the CUDA Toolkit, 12 or later (on the path, in /usr/local/cuda or named by \
CUDACXX), and SARDINE_CUDA left on"

counted() { if (($1 == 1)); then echo "1 $2"; else echo "$1 $2s"; fi; }

# Says how long the work that is left will take. The seconds are averages for a file, on one core of
# an AMD EPYC (Zen 5).
announce_compiling() {
  local steps cxx cuda cores seconds
  # Given its usual name, a dry run would stop at the step that checks whether CMake must run again.
  steps=$(ninja -C "$ROOT/build" -f "$ROOT/build/build.ninja" -n sardine)
  cxx=$(grep -c 'Building CXX' <<<"$steps") || true
  cuda=$(grep -c 'Building CUDA' <<<"$steps") || true
  ((cxx + cuda > 0)) || return 0
  cores=$(nproc)
  seconds=$(((cxx * 8 + cuda * 14) / cores))
  say "compiling $(counted $((cxx + cuda)) file) on $(counted "$cores" core), which takes about" \
    "$(counted $((seconds / 60 + 1)) minute). Later runs compile only what has changed."
}

compile_server() {
  announce_compiling
  NINJA_STATUS=${NINJA_STATUS:-'[%f/%t, %e s] '} build "$ROOT/build" --target sardine >&2
}

build_server() {
  install_packages "${SERVER_PACKAGES[@]}"
  configure release
  compile_server
}

serve() {
  install_packages "${SERVER_PACKAGES[@]}"
  configure_for_device "$(asked_device "$@")"
  compile_server
  exec "$ROOT/build/sardine" serve "$@"
}
