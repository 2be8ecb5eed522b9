# ./run fuzz. It is sourced by ./run.
# shellcheck shell=bash

readonly FUZZ_FOLDER=$ROOT/build-asan

# Runs one target for some seconds of processor time, from its seeds and from what earlier runs have
# grown. Call it in a subshell, since it sets a limit and becomes the program.
exec_fuzzer() {
  local name=$1 seconds=$2
  local corpus=$FUZZ_FOLDER/corpus/$name
  [[ -z ${CI:-} ]] || corpus=$TMPDIR/corpus # So that a check does not depend on earlier runs.
  mkdir -p "$corpus" "$FUZZ_FOLDER/findings"
  export UBSAN_OPTIONS=print_stacktrace=1:${UBSAN_OPTIONS:-}
  ulimit -S -t "$seconds" || exit
  exec "${FIXED_ADDRESSES[@]}" "$FUZZ_FOLDER/${name}_fuzz" ${CI:+-seed=1} \
    -timeout=60 -max_len=4096 -print_funcs=0 -print_final_stats=1 \
    -dict="$ROOT/tests/fuzz/dictionaries/$name.dict" \
    -artifact_prefix="$FUZZ_FOLDER/findings/$name-" \
    "$corpus" "$ROOT/tests/fuzz/seeds/$name"
}

fuzz_target() {
  local name=$1 seconds=$2 log=$FUZZ_FOLDER/$1.log scratch status=0
  scratch=$(mktemp -d)
  (TMPDIR=$scratch exec_fuzzer "$name" "$seconds") &>"$log" || status=$?
  rm -rf "$scratch"
  if [[ $status -ne 0 ]]; then
    grep -avE '^#[0-9]+\s+(NEW|REDUCE|pulse)' "$log" | tail -n 200 >&2
    fail "$name has a finding; see docs/development.md"
  fi
  grep -aq INITED "$log" || fail "$name needs more than $seconds s for its seeds and its corpus"
  say "$name: $(awk '$3 == "cov:" {edges = $4} $1 == "stat::number_of_executed_units:" {inputs = $2}
    END {print inputs, "inputs,", edges, "edges"}' "$log") in $seconds s, and no finding"
}

# fuzz [SECONDS [TARGET...]]
fuzz() {
  local seconds=${1:-300} names=("${@:2}") name
  [[ $seconds =~ ^[1-9][0-9]{0,8}$ ]] || fail "fuzz takes the seconds for each target, not $seconds"
  [[ ${#names[@]} -gt 0 ]] || mapfile -t names < <(ls "$ROOT/tests/fuzz/seeds")
  for name in "${names[@]}"; do
    [[ -e $ROOT/tests/fuzz/${name}_fuzz.cc ]] || fail "there is no target $name; see docs/development.md"
  done
  configure_sanitized asan
  build "$FUZZ_FOLDER" --target "${names[@]/%/_fuzz}" >&2
  # One for each core at a time. All run to their end, whatever another finds.
  local running=0 status=0
  for name in "${names[@]}"; do
    if ((running == $(nproc))); then
      wait -n || status=1
      ((running--))
    fi
    fuzz_target "$name" "$seconds" &
    ((++running))
  done
  while ((running--)); do wait -n || status=1; done
  return "$status"
}
