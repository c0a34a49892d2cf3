load("//bazel:defs.bzl", "xrcbus_library")

xrcbus_library(
    name = "nats",
    srcs = ["service.cc"],
    hdrs = [
        "options.h",
        "service.h",
    ],
    visibility = [
        "//benchmarks:__subpackages__",
        "//server:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = ["//broker"],
)
