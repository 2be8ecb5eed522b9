# The libraries that tests/e2e/test_arithmetic.py links into a program for Arm. They are built from
# the distribution's sources, since its arm64 packages may be on a server that apt does not know.
# shellcheck shell=bash

# Unpacks source packages into the current folder, with lists of its own: apt's stay as they are.
unpack_sources() {
  local list
  local apt=(apt-get -qq -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts="$PWD/apt/parts"
    -o Dir::State::Lists="$PWD/apt/lists" -o Dir::Cache="$PWD/apt" -o APT::Sandbox::User="$(id -un)")
  mkdir -p apt/parts apt/lists/partial
  for list in /etc/apt/sources.list /etc/apt/sources.list.d/*.{list,sources}; do
    [[ -r $list ]] || continue
    sed 's/^deb\s/deb-src /; s/^Types:.*/Types: deb-src/' "$list" >"apt/parts/${list##*/}"
  done
  # Other vendors' repositories may have no sources.
  "${apt[@]}" update 2>apt/log || true
  "${apt[@]}" source "$@" &>>apt/log || fail "apt cannot fetch the sources of $*: $(<apt/log)"
  rm -rf apt ./*_*
}

# cross_build SOURCE TARGET...
cross_build() {
  local log
  log=$(cmake -S "$1" -B "built/$1" -G Ninja -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_STANDARD=20 \
    -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
    -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
    -DCMAKE_CXX_FLAGS=-DNDEBUG -DBUILD_SHARED_LIBS=OFF -DBUILD_TESTING=OFF \
    -DABSL_ENABLE_INSTALL=OFF -DHWY_ENABLE_TESTS=OFF 2>&1 &&
    cmake --build "built/$1" --parallel "$(nproc)" --target "${@:2}" 2>&1) || fail "$log"
}

build_arm_libraries() (
  local folder=$CACHE/arm
  [[ ! -e $folder/whole ]] || return 0
  command -v dpkg-query >/dev/null || return 0
  say "building for Arm, in $folder: abseil highway utf8proc"
  rm -rf "$folder"
  mkdir -p "$folder"
  cd "$folder" || return
  unpack_sources abseil highway utf8proc
  cross_build abseil-* absl_statusor absl_hash absl_raw_hash_set
  cross_build highway-* hwy
  cross_build utf8proc-* utf8proc
  touch whole
)
