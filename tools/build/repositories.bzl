"""Repository rules for what is already on this machine: CUDA, Highway and cpp-httplib."""

_CUDA_BUILD = """
package(default_visibility = ["//visibility:public"])

# Matches every build if the toolkit was found, and none otherwise.
config_setting(name = "found", values = {{"cpu": "{cpu}"}})

cc_library(
    name = "runtime",
    srcs = glob(["libcudart_static.a"], allow_empty = True),
    linkopts = ["-ldl", "-lrt", "-pthread"] + {linkopts},
)
"""

def _find_nvcc(ctx):
    if ctx.getenv("ROTE_CUDA") == "0":
        return None
    candidates = [ctx.path(ctx.getenv("CUDA_HOME", "/usr/local/cuda") + "/bin/nvcc"), ctx.which("nvcc")]
    for nvcc in candidates:
        if nvcc and nvcc.exists:
            return nvcc.realpath
    return None

def _find_runtime(root):
    for folder in ["lib64", "lib", "lib/x86_64-linux-gnu"]:
        library = root.get_child(folder, "libcudart_static.a")
        if library.exists:
            return library
    fail("found nvcc under %s but no libcudart_static.a; set CUDA_HOME, or ROTE_CUDA=0 for a CPU-only build" % root)

def _architectures(ctx, nvcc):
    """Those that $ROTE_CUDA_ARCHS lists, or else those of this machine's cards, as 90 for sm_90."""
    wanted = ctx.getenv("ROTE_CUDA_ARCHS", "").replace(",", " ").split(" ")
    if wanted == ["all"]:
        wanted = ["80", "89", "90", "100", "120"]
    elif wanted == [""] and ctx.which("nvidia-smi"):
        cards = ctx.execute(["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"])
        wanted = cards.stdout.replace(".", "").splitlines()
    known = ctx.execute([nvcc, "--list-gpu-code"]).stdout.splitlines()
    usable = {int(name): True for name in wanted if "sm_" + name in known and int(name) >= 80}

    # A card that is newer than the toolkit compiles Ampere's PTX.
    if len(usable) < len({name: True for name in wanted if name}):
        usable[80] = True
    return sorted(usable) or [80, 90]

def _cuda_repository(ctx):
    nvcc = _find_nvcc(ctx)
    if nvcc:
        version = ctx.execute([nvcc, "--version"]).stdout
        if int(version.split("release ")[1].split(".")[0]) < 12:
            # buildifier: disable=print
            print("%s is older than CUDA 12; building for the CPU only" % nvcc)
            nvcc = None
    linkopts = []
    if nvcc:
        runtime = _find_runtime(nvcc.dirname.dirname)
        ctx.symlink(runtime, "libcudart_static.a")

        # The loader does not know of conda's cuBLAS. It lies beside the runtime, apart from conda's other libraries.
        if nvcc.dirname.dirname.get_child("conda-meta").exists:
            linkopts = ["'-Wl,-rpath,%s'" % runtime.realpath.dirname]
    ctx.file("BUILD", _CUDA_BUILD.format(cpu = "k8" if nvcc else "none", linkopts = linkopts))
    ctx.file("toolkit.bzl", "NVCC = %r\nARCHITECTURES = %r\n" % ((str(nvcc), _architectures(ctx, nvcc)) if nvcc else ("", [])))

cuda_repository = repository_rule(
    implementation = _cuda_repository,
    local = True,
    doc = "Finds nvcc through CUDA_HOME or PATH. Without it, or with ROTE_CUDA=0, the build is CPU-only.",
)

_HIGHWAY_BUILD = """
cc_library(
    name = "highway",
    srcs = ["libhwy.so.1"],
    hdrs = glob(["include/hwy/**/*.h"]),
    includes = ["include"],
    visibility = ["//visibility:public"],
)
"""

def _link_from_toolchain(ctx, path, name):
    """The prefix holds other libraries' headers too, which must not shadow the system's."""
    prefix = ctx.getenv("ROTE_TOOLCHAIN")
    if not prefix:
        fail("ROTE_TOOLCHAIN is not set; build through tools/bazel")
    ctx.symlink(prefix + "/" + path, name)

def _highway_repository(ctx):
    _link_from_toolchain(ctx, "include/hwy", "include/hwy")
    _link_from_toolchain(ctx, "lib/libhwy.so.1", "libhwy.so.1")
    ctx.file("BUILD", _HIGHWAY_BUILD)

highway_repository = repository_rule(implementation = _highway_repository, local = True)

_HTTPLIB_BUILD = """
cc_library(
    name = "httplib",
    hdrs = ["include/httplib.h"],
    includes = ["include"],
    visibility = ["//visibility:public"],
)
"""

def _httplib_repository(ctx):
    _link_from_toolchain(ctx, "include/httplib.h", "include/httplib.h")
    ctx.file("BUILD", _HTTPLIB_BUILD)

httplib_repository = repository_rule(implementation = _httplib_repository, local = True)
