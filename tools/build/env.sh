# shellcheck shell=bash
# Where the checkout and the installed tools are. Sourced by the scripts in tools/.

ROTE_ROOT=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../.." && pwd)
ROTE_CACHE=${ROTE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/rote}
ROTE_TOOLCHAIN=$ROTE_CACHE/toolchain
ROTE_PYTHON=$ROTE_CACHE/python
ROTE_REFERENCE=$ROTE_CACHE/reference
export ROTE_ROOT ROTE_CACHE ROTE_TOOLCHAIN ROTE_PYTHON ROTE_REFERENCE
