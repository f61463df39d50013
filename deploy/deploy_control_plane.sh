#!/bin/sh
# Installs the control plane. In a release it checks the files and runs their installer.
# In a checkout it builds that release first. Flags go to control-deploy; see --help.
set -eu

here=$(dirname "$(readlink -f "$0")")

fail() {
  printf 'deploy_control_plane.sh: %s\n' "$@" "Nothing was installed." >&2
  exit 1
}

# build CHECKOUT: as the user behind sudo, whose Go and caches these are.
build() {
  if [ "$(id -u)" = 0 ] && [ "${SUDO_USER:-root}" != root ] && sudo -u "$SUDO_USER" test -w "$1"; then
    # shellcheck disable=SC2016 # the user's login shell expands these
    sudo -H -u "$SUDO_USER" bash -lc 'cd "$1" && PATH=$PATH:$2 tools/bazel build //deploy:release' build "$1" "$PATH"
  else
    (cd "$1" && tools/bazel build //deploy:release)
  fi
}

install_from_checkout() {
  checkout=$(dirname "$here")
  build "$checkout" >&2 || fail "the build failed; docs/building.md says what it needs."
  unpacked=$(mktemp -d)
  tar -xzf "$checkout/bazel-bin/deploy/control-plane.tar.gz" -C "$unpacked"
  # After a failure the release stays, because the printed fix may name its controlctl.
  "$unpacked/control-plane/deploy_control_plane.sh" "$@"
  rm -r "$unpacked"
}

check_cpu() {
  # Byte 18 of an ELF file names its CPU.
  case $(od -An -tx1 -j18 -N1 "$here/bin/control-deploy") in
    *3e) built=amd64 ;;
    *b7) built=arm64 ;;
    *) built="an unknown CPU" ;;
  esac
  case $(uname -m) in
    x86_64) host=amd64 ;;
    aarch64 | arm64) host=arm64 ;;
    *) host=$(uname -m) ;;
  esac
  [ "$built" = "$host" ] || fail "this release is built for $built, and this host is $host. Fetch the $host tarball."
}

install_from_release() {
  checked=$(cd "$here" && LC_ALL=C sha256sum -c SHA256SUMS 2>&1) ||
    fail "the release does not match its SHA256SUMS; unpack the tarball afresh." "$(printf '%s\n' "$checked" | grep -v ': OK$')"
  # sha256sum passes over a line that it cannot read, so see that it checked the program to be run.
  printf '%s\n' "$checked" | grep -qx 'bin/control-deploy: OK' ||
    fail "SHA256SUMS does not cover bin/control-deploy; unpack the tarball afresh."
  check_cpu
  [ -x "$here/bin/control-deploy" ] || fail "bin/control-deploy cannot be run; unpack the tarball with tar, on a filesystem without noexec."
  exec "$here/bin/control-deploy" install "$@"
}

if [ "${here##*/}" = deploy ] && [ -f "$here/BUILD.bazel" ]; then
  install_from_checkout "$@"
else
  install_from_release "$@"
fi
