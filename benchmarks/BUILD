load("//bazel:defs.bzl", "xrcbus_binary", "xrcbus_library")

xrcbus_library(
    name = "basics",
    hdrs = ["basics.h"],
    visibility = [":__subpackages__"],
)

# What benchmarks/run starts.
filegroup(
    name = "programs",
    srcs = [
        "//benchmarks/peers:floor",
        "//benchmarks/peers:iceoryx",
        "//benchmarks/peers:nats",
        "//benchmarks/peers:verbs",
        "//benchmarks/peers:zeromq",
    ],
    tags = ["manual"],
)
