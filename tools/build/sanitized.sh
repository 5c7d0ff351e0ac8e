# shellcheck shell=bash
# Builds under a sanitizer, for tools/sanitize and tools/fuzz. Source it after env.sh and tools/setup.

# A Bazel server and outputs of their own leave the ordinary build as it is.
ROTE_OUTPUT_BASE=$ROTE_CACHE/sanitized/$(md5sum <<<"$ROTE_ROOT" | cut -c-32)
export ROTE_OUTPUT_BASE
precompiled=$ROTE_CACHE/precompiled
mkdir -p "$precompiled"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"; "$ROTE_ROOT/tools/bazel" shutdown' EXIT
trap 'exit 130' INT

export UBSAN_OPTIONS=print_stacktrace=1 ASAN_OPTIONS=detect_leaks=1:handle_abort=1
# LeakSanitizer stops threads with ptrace, which some containers forbid.
clang-19 -fsanitize=address -x c - -o "$scratch/probe" <<<'int main(void) { return 0; }'
if ! "$scratch/probe" 2>/dev/null; then
  say "LeakSanitizer cannot run here, so leaks are not checked"
  ASAN_OPTIONS+=:detect_leaks=0
fi

# precompile COVERAGE_FLAGS FLAG... prints a folder whose name changes with all that goes into it. It holds the
# precompiled header, and an object with the code of all that the header instantiates, which is
# optimised if the fuzzers will run it.
precompile() {
  local source=$ROTE_ROOT/tools/build/precompiled.h counters folder
  IFS=, read -ra counters <<<"$1"
  # With those of Bazel's flags that the header must share.
  local compiler=(clang++-19 -std=c++20 -fPIC -fstack-protector -ffp-contract=off "${@:2}")
  folder=$({ echo "$@" && clang++-19 --version && "${compiler[@]}" -E -P -x c++ "$source"; } | md5sum | cut -c-32)
  folder=$precompiled/$folder
  if [[ ! -f $folder/code.o ]]; then
    mkdir -p "$folder"
    cp "$source" "$folder/header.h"
    "${compiler[@]}" -fpch-instantiate-templates -fpch-codegen -x c++-header "$folder/header.h" -o "$folder/header.pch" &&
      "${compiler[@]}" "${counters[@]}" ${1:+-O1} -ffunction-sections -c "$folder/header.pch" -o "$folder/code.o" || return
  fi
  echo "$folder"
}

# use_sanitizer address|thread|fuzz sets the flags of sanitized_bazel. The last is the first with coverage counters.
use_sanitizer() {
  # This clang's TSan starts again without address randomisation where the kernel has too much of it.
  local flags=(-fsanitize=thread) coverage='' shared
  if [[ $1 != thread ]]; then
    # The library's assertions see overruns that ASan cannot, such as those within a mapped file.
    flags=("-fsanitize=address,undefined" -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
  fi
  if [[ $1 == fuzz ]]; then
    echo 'src:*/c++/*' >"$precompiled/uncovered.txt"
    coverage=$(printf -- '-fsanitize-coverage=%s,' inline-8bit-counters pc-table trace-cmp)
    coverage+=-fsanitize-coverage-ignorelist=$precompiled/uncovered.txt
  fi
  flags+=(-gline-tables-only)
  shared=$(precompile "$coverage" "${flags[@]}")
  # Arithmetic, and the scheduler for its thousands of random jobs. The rest takes longer to optimise than to run.
  local optimised='kernels[/:]|model/(weights[/:]quantise|vision/image)|engine[/:]schedule'
  sanitizer_flags=(
    --repo_env=CC=clang-19 --repo_env=ROTE_CUDA=0 --experimental_convenience_symlinks=ignore
    --compilation_mode=fastbuild --strip=never "--platform_suffix=$1"
    "${flags[@]/#/--copt=}" "--linkopt=${flags[0]}" --linkopt=-fsanitize-link-c++-runtime
    # At a fixed address the executable is spared a million relocations each time that a test starts it.
    --noforce_pic --linkopt=-no-pie
    "--linkopt=$shared/code.o" "--linkopt=-Wl,--gc-sections" --linkopt=-l{gmock,gtest,fmt}
    "--per_file_copt=$optimised@-O1" "--per_file_copt=-$optimised@-O0,-include-pch,$shared/header.pch"
    # One Highway target: the best that this CPU has.
    "--per_file_copt=kernels/cpu@-march=native,-DHWY_COMPILE_ONLY_STATIC"
    ${coverage:+"--per_file_copt=^//model[/:],^//engine[/:],^//tests/fuzz:,-^//engine/schedule:@$coverage"}
    # Bazel accepts headers from outside the checkout only in the compiler's own folders.
    "--repo_env=CPLUS_INCLUDE_PATH=$precompiled"
  )
}

sanitized_bazel() { "$ROTE_ROOT/tools/bazel" "$1" "${sanitizer_flags[@]}" "${@:2}"; }
