load("//bazel:defs.bzl", "xrcbus_library")

xrcbus_library(
    name = "softrdma",
    hdrs = ["softrdma.h"],
    visibility = [
        "//benchmarks:__subpackages__",
        "//softrdma:__subpackages__",
        "//tests/conformance:__subpackages__",
        "//verbs:__pkg__",
    ],
)
