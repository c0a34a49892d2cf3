load("//bazel:defs.bzl", "xrcbus_binary")

xrcbus_binary(
    name = "device_benchmark",
    srcs = ["device_benchmark.cc"],
    deps = [
        "//softrdma",
        "//softrdma/tests:station",
        "@sys//:benchmark",
    ],
)
