"""cuda_library: a cc_library whose sources nvcc compiles, one action per file."""

load("@cuda//:toolkit.bzl", "ARCHITECTURES", "NVCC")

_NVCC_FLAGS = [
    "-std=c++20",
    "-O3",
    "-lineinfo",
    "--expt-relaxed-constexpr",
    # Fused and separate forms of an op must round alike, so only explicit fmaf() calls fuse.
    "--fmad=false",
    "-Xfatbin=-compress-all",
    "-Werror=all-warnings",
    "-Xcompiler=-fPIC,-Wall,-Wextra,-Wno-missing-field-initializers",
] + [
    # wgmma needs the "a", which has no PTX that later cards could run.
    "-gencode=arch=compute_{0},code=sm_{0}".format("90a" if number == 90 else number)
    for number in ARCHITECTURES
] + (["-gencode=arch=compute_80,code=compute_80"] if 80 in ARCHITECTURES else [])

def _nvcc_object(ctx):
    output = ctx.actions.declare_file(ctx.file.src.basename + ".pic.o")
    headers = [dep[CcInfo].compilation_context.headers for dep in ctx.attr.deps]
    ctx.actions.run(
        executable = NVCC,
        arguments = _NVCC_FLAGS + ["-I.", "-c", ctx.file.src.path, "-o", output.path],
        inputs = depset([ctx.file.src] + ctx.files.hdrs, transitive = headers),
        outputs = [output],
        mnemonic = "CudaCompile",
        progress_message = "Compiling " + ctx.file.src.short_path,
        use_default_shell_env = True,
    )
    return [DefaultInfo(files = depset([output]))]

nvcc_object = rule(
    implementation = _nvcc_object,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "hdrs": attr.label_list(allow_files = True),
        "src": attr.label(allow_single_file = [".cu"]),
    },
)

def cuda_library(name, srcs, hdrs = [], deps = [], **kwargs):
    """Builds `srcs` with nvcc. Depend on it only where @cuda//:found holds.

    Args:
      name: the library's name.
      srcs: .cu files.
      hdrs: headers that they include.
      deps: cc_library targets whose headers they include.
      **kwargs: passed to cc_library.
    """

    # Keeps //... from building it without a toolkit. @platforms//:incompatible would make Bazel download rules.
    tags = ["manual"]
    objects = []
    for src in srcs:
        objects.append(src.removesuffix(".cu") + "_object")
        nvcc_object(name = objects[-1], src = src, hdrs = hdrs, deps = deps, tags = tags)
    native.cc_library(
        name = name,
        srcs = objects,
        hdrs = hdrs,
        deps = deps + ["@cuda//:runtime"],
        tags = tags,
        **kwargs
    )
