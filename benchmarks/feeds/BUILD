load("//bazel:defs.bzl", "xrcbus_binary", "xrcbus_library")

package(default_visibility = ["//benchmarks:__pkg__"])

xrcbus_library(
    name = "workloads",
    hdrs = [
        "bus.h",
        "feed.h",
        "latencies.h",
        "workloads.h",
    ],
    deps = ["//benchmarks:basics"],
)

xrcbus_binary(
    name = "sdk",
    srcs = ["sdk.cc"],
    deps = [
        ":workloads",
        "//client",
    ],
)

xrcbus_binary(
    name = "nats",
    srcs = ["nats.cc"],
    deps = [
        ":workloads",
        "@sys//:nats",
    ],
)

xrcbus_binary(
    name = "floors",
    srcs = ["floors.cc"],
    deps = ["//benchmarks:basics"],
)
