# shellcheck shell=bash
# Where the checkout and the installed tools are. Sourced by the scripts in tools/.

ROTE_ROOT=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../.." && pwd)
ROTE_CACHE=$(realpath --canonicalize-missing --no-symlinks "${ROTE_CACHE:-${XDG_CACHE_HOME:-${HOME:-~}/.cache}/rote}")
ROTE_TOOLCHAIN=$ROTE_CACHE/toolchain
ROTE_PYTHON=$ROTE_CACHE/python
ROTE_LINTER=$ROTE_CACHE/linter
ROTE_REFERENCE=$ROTE_CACHE/reference
ROTE_CUDA_TOOLS=$ROTE_CACHE/cuda
export ROTE_ROOT ROTE_CACHE ROTE_TOOLCHAIN ROTE_PYTHON ROTE_LINTER ROTE_REFERENCE ROTE_CUDA_TOOLS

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

toolkit_nvcc() { PATH=${CUDA_HOME:-/usr/local/cuda}/bin:$PATH command -v nvcc; }

# Whether the build takes the compiler and cuBLAS that tools/setup installed, for lack of a CUDA Toolkit.
uses_cuda_tools() {
  [[ ${ROTE_CUDA-} != 0 && -x $ROTE_CUDA_TOOLS/bin/nvcc && ! -e $ROTE_CUDA_TOOLS.unfinished ]] && ! toolkit_nvcc >/dev/null
}
