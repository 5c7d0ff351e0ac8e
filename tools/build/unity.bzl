"""unity_library: a cc_library whose sources are compiled as one file."""

def unity_library(name, srcs, **kwargs):
    """Most of a small file's compile time goes on the headers and templates that its neighbours use too.

    The files' private names must differ. clang-tidy still reads each file alone, so each includes what it needs.

    Args:
      name: the library's name.
      srcs: .cc files, and their private headers.
      **kwargs: passed to cc_library.
    """
    sources = [src for src in srcs if src.endswith(".cc")]
    paths = [native.package_name() + "/" + source for source in sources]
    native.genrule(
        name = name + "_unity",
        outs = [name + "_unity.cc"],
        cmd = "printf '#include \"%s\"\\n' " + " ".join(paths) + " >$@",
    )
    native.cc_library(
        name = name,
        srcs = [name + "_unity.cc"] + [src for src in srcs if src not in sources],
        textual_hdrs = sources,
        **kwargs
    )
