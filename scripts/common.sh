# shellcheck shell=bash
# What the scripts in this folder share.
set -euo pipefail
shopt -s inherit_errexit

ROOT=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
export MFD_LAB=$ROOT/scripts/lab LAB_TOOLS=${LAB_TOOLS:-/var/tmp/mfd-lab-tools}
export PATH=$LAB_TOOLS/bin:$PATH:/usr/sbin:/sbin

say() { printf '\n==> %s\n' "$*"; }
die() { echo "${0##*/}: $*" >&2; exit 1; }
have() { command -v "$1" >/dev/null; }

need_root() {
  [[ $(uname) == Linux ]] || die "the lab needs Linux. Plain 'cargo test' runs anywhere."
  ((EUID == 0)) || die "the lab needs root, for its namespaces and its kubelet. Run: sudo -E env \"PATH=\$PATH\" $0"
}

need_cargo() {
  have cargo || die "cargo is not on PATH. Install Rust with rustup."
  need_programs cc:build-essential
}

# In a subshell, so that its trap leaves the caller's alone.
apt_install() (
  have apt-get || die "there is no apt-get here. Install your system's equivalents of: $*"
  echo "Installing $*"
  # The tests start their own servers: this policy keeps the packages from starting system-wide ones.
  if [[ ! -e /usr/sbin/policy-rc.d ]]; then
    trap 'rm -f /usr/sbin/policy-rc.d' EXIT
    printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
    chmod +x /usr/sbin/policy-rc.d
  fi
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "$@" >/dev/null
)

# Takes PROGRAM[:PACKAGE]... Going by the program spares a containerd or Docker from another vendor's package.
need_programs() {
  local pair missing=()
  for pair; do have "${pair%%:*}" || missing+=("${pair##*:}"); done
  ((${#missing[@]} == 0)) || apt_install "${missing[@]}"
}

# Starts a lab that ends with the script. The PID in its name keeps it apart from any other run's.
own_lab() {
  export LAB_NAME=$1-$$
  trap '"$MFD_LAB" down' EXIT
  trap 'exit 130' INT
  trap 'exit 143' TERM
  "$MFD_LAB" up
}
