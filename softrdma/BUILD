load("//bazel:defs.bzl", "xrcbus_library")

PUBLIC_HEADERS = [
    "faults.h",
    "softrdma.h",
]

xrcbus_library(
    name = "softrdma",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = PUBLIC_HEADERS,
    ),
    hdrs = PUBLIC_HEADERS,
    linkopts = ["-pthread"],
    visibility = [
        "//benchmarks:__subpackages__",
        "//softrdma:__subpackages__",
        "//tests:__subpackages__",
        "//verbs:__pkg__",
    ],
)

# The device for tests anywhere that inject faults or read its counters.
xrcbus_library(
    name = "faults",
    testonly = True,
    visibility = ["//visibility:public"],
    deps = [":softrdma"],
)
