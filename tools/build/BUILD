# System libraries, installed by tools/setup. Header-only ones (nlohmann-json, RapidJSON, xxHash, CLI11) need no
# target, nor does libcurl, which is loaded at run time.

package(default_visibility = ["//visibility:public"])

# Static, because a bundled copy would be mixed with the OpenSSL that the host's libcurl loads.
cc_library(
    name = "crypto",
    linkopts = ["-l:libcrypto.a"],
)

cc_library(
    name = "edit",
    linkopts = ["-ledit"],
)

cc_library(
    name = "fmt",
    linkopts = ["-lfmt"],
)

cc_library(
    name = "gtest_main",
    testonly = True,
    linkopts = [
        "-lgmock_main",
        "-lgmock",
        "-lgtest",
        "-pthread",
    ],
)

cc_library(
    name = "jpeg",
    linkopts = ["-ljpeg"],
)

cc_library(
    name = "pcre2",
    defines = ["PCRE2_CODE_UNIT_WIDTH=8"],
    linkopts = ["-lpcre2-8"],
)

cc_library(
    name = "png",
    linkopts = ["-lpng"],
)

cc_library(
    name = "sentencepiece",
    linkopts = ["-lsentencepiece"],
)

cc_library(
    name = "spdlog",
    defines = [
        "SPDLOG_COMPILED_LIB",
        "SPDLOG_FMT_EXTERNAL",
        "SPDLOG_SHARED_LIB",
    ],
    linkopts = [
        "-lspdlog",
        "-pthread",
    ],
    deps = [":fmt"],
)

cc_library(
    name = "utf8proc",
    linkopts = ["-lutf8proc"],
)

cc_library(
    name = "webp",
    linkopts = ["-lwebpdemux"],
)

# Who may depend on each layer: tools -> engine -> model -> kernels.
package_group(
    name = "engine_users",
    packages = [
        "//",
        "//engine/...",
        "//tests/...",
        "//tools/...",
    ],
)

package_group(
    name = "model_users",
    includes = [":engine_users"],
    packages = ["//model/..."],
)

package_group(
    name = "kernel_users",
    includes = [":model_users"],
    packages = ["//kernels/..."],
)
