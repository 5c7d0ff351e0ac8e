# shellcheck shell=bash
# Where the checkout and the installed tools are. Sourced by the scripts in tools/.

ROTE_ROOT=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../.." && pwd)
ROTE_CACHE=$(realpath --canonicalize-missing --no-symlinks "${ROTE_CACHE:-${XDG_CACHE_HOME:-${HOME:-~}/.cache}/rote}")
ROTE_TOOLCHAIN=$ROTE_CACHE/toolchain
ROTE_PYTHON=$ROTE_CACHE/python
ROTE_LINTER=$ROTE_CACHE/linter
ROTE_REFERENCE=$ROTE_CACHE/reference
export ROTE_ROOT ROTE_CACHE ROTE_TOOLCHAIN ROTE_PYTHON ROTE_LINTER ROTE_REFERENCE

say() { printf 'tools/%s: %s\n' "${0##*/}" "$*" >&2; }

# Exit codes are those of rote: 2 for bad arguments, 3 for a failure.
usage() {
  printf 'usage: tools/%s %s\n' "${0##*/}" "$*" >&2
  exit 2
}

fail() {
  say "$*"
  exit 3
}

has_command() { command -v "$1" >/dev/null; }
