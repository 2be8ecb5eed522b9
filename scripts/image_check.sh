# ./run image-check. It is sourced by ./run, and needs Debian, but no Docker and no image registry.
# shellcheck shell=bash

# A minimal root of this machine's own release, from its own mirror, as the image named $2.
make_base_image() {
  local tree=$1/root release mirror base name
  # shellcheck source=/dev/null
  release=$(source /etc/os-release && echo "$VERSION_CODENAME")
  # shellcheck disable=SC2016  # The field is apt's.
  mirror=$(apt-get indextargets --format '$(REPO_URI)' "Release: $release" 'Component: main' |
    sed -n 1p)
  [[ -n $mirror ]] || fail "apt has no source for $release"
  debootstrap --variant=minbase "$release" "$tree" "$mirror" >"$1/debootstrap.log" ||
    fail "$(tail "$1/debootstrap.log")"
  rm -rf "$tree"/var/cache/apt/archives/*.deb "$tree"/var/lib/apt/lists/*
  base=$(buildah from scratch)
  buildah add --quiet "$base" "$tree" / >/dev/null
  buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$base"
  for name in "${!LANG@}" "${!LC_@}"; do  # They are part of ccache's keys.
    buildah config --env "$name=${!name}" "$base"
  done
  buildah commit --quiet --rm "$base" "$2" >/dev/null
}

# Starts the image's own command, and runs its own health check. The image listens on every
# address, so this is for a network namespace that has only loopback. The arguments are buildah's.
serve_image() {
  local start check server status=0
  mapfile -t start < <(jq -r '.Entrypoint[], .Cmd[]' <<<"$CONFIG")
  mapfile -t check < <(jq -r '.Healthcheck.Test[1:][]' <<<"$CONFIG")
  ip link set lo up
  ! buildah run "$@" "${check[@]}" 2>/dev/null || fail "the health check passes with no server"
  # shellcheck disable=SC2016  # The inner shell gives its own id, which the server then has.
  buildah run "$@" sh -c 'echo $$ >/models/pid && exec "$@"' - "${start[@]}" &
  server=$!
  for _ in {1..120}; do
    ! buildah run "$@" "${check[@]}" &>/dev/null || break
    sleep 1
  done
  buildah run "$@" "${check[@]}" &&
    curl --noproxy '*' -fsS -m 120 http://127.0.0.1:8000/v1/chat/completions \
      -d '{"messages": [{"role": "user", "content": "What is the capital of France?"}],
           "temperature": 0, "max_tokens": 16}' | jq -er '.choices[0].message.content' |
    grep Paris || status=1
  kill -TERM "$(<"$MODELS/pid")"
  wait "$server" || fail "the server did not stop cleanly"
  [[ $status -eq 0 ]] || fail "the server did not answer"
}

image_mib() { du -smx "$(buildah mount "$(buildah from --pull-never "$1")")" | cut -f1; }

build_image() {
  local flags=(--build-arg DEVICE=cpu --build-arg CPU_BASE=localhost/base) cache
  # The base has this machine's compiler, so what has been compiled here need not be again.
  if cache=$(ccache --get-config cache_dir 2>/dev/null) && [[ -d $cache ]]; then
    flags+=(--volume "$cache:/host-ccache" --build-arg CCACHE_DIR=/host-ccache)
  fi
  buildah build --pull-never "${flags[@]}" --file "$ROOT/docker/Dockerfile" \
    --tag localhost/sardine "$@" "$ROOT"
}

# $1 is a folder for the volume of models.
try_image() {
  local container options name
  CONFIG=$(buildah inspect --type image localhost/sardine | jq .Docker.config)
  container=$(buildah from --pull-never localhost/sardine)
  [[ $(buildah run "$container" id -u) -ne 0 ]] || fail "the image runs as root"
  ! buildah run "$container" dpkg-query -W | grep -P '^(\S+-dev|g\+\+|cmake)[:\t]' ||
    fail "the image holds what only a build needs"

  # Docker gives a new volume the owner of the image's folder.
  MODELS=$1
  cp -a "$(buildah mount "$container")/models" "$MODELS"
  options=(--volume "$MODELS:/models" --env SARDINE_MODEL=HuggingFaceTB/SmolLM2-135M-Instruct)
  for name in "${!HF_HUB_DOWNLOAD_@}" "${!HF_ENDPOINT@}"; do options+=(--env "$name=${!name}"); done
  [[ -z ${SSL_CERT_FILE:-} ]] ||
    options+=(--volume "$SSL_CERT_FILE:/run/ca.pem:ro" --env SSL_CERT_FILE=/run/ca.pem)
  # shellcheck disable=SC2016  # The variable is the container's.
  buildah run "${options[@]}" "$container" sh -c 'sardine info "$SARDINE_MODEL"' >/dev/null
  export CONFIG MODELS
  export -f serve_image say fail
  unshare --net bash -euo pipefail -c 'serve_image "$@"' - "${options[@]}" "$container"
}

# Builds the CPU image and serves a model from it. Any arguments are for `buildah build`.
image_check() (
  [[ $EUID -eq 0 ]] || fail "image-check needs root"
  install_packages buildah curl debootstrap iproute2 jq util-linux
  update_package_lists
  work=$(mktemp -d -p /var/tmp)
  trap 'rm -rf --one-file-system "$work"' EXIT
  printf '[storage]\ndriver = "vfs"\ngraphroot = "%s/images"\nrunroot = "%s/run"\n' \
    "$work" "$work" >"$work/storage.conf"
  export CONTAINERS_STORAGE_CONF=$work/storage.conf BUILDAH_ISOLATION=chroot BUILDAH_FORMAT=docker

  say "making a base image with debootstrap"
  make_base_image "$work" localhost/base
  build_image "$@"
  try_image "$work/models"
  say "the image works, and is $(image_mib localhost/sardine) MiB on a base of" \
    "$(image_mib localhost/base) MiB"
)
