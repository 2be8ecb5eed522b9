# ./run package. It is sourced by ./run.
# shellcheck shell=bash

# Builds the Debian packages, and prints their paths.
package() {
  local folder=$ROOT/build-package
  install_packages "${SERVER_PACKAGES[@]}" dpkg-dev file
  configure package
  cmake --build "$folder" --target sardine sardine_attention >&2
  rm -f "$folder"/*.deb  # They may be of another version.
  cpack --config "$folder/CPackConfig.cmake" >&2
  printf '%s\n' "$folder"/*.deb
}
