load("//bazel:defs.bzl", "xrcbus_binary", "xrcbus_library")

package(default_visibility = ["//benchmarks:__pkg__"])

xrcbus_library(
    name = "workload",
    srcs = ["workload.cc"],
    hdrs = ["workload.h"],
    deps = ["//benchmarks:basics"],
)

xrcbus_binary(
    name = "floor",
    srcs = ["floor.cc"],
    deps = [":workload"],
)

xrcbus_binary(
    name = "verbs",
    srcs = ["verbs.cc"],
    deps = [
        ":workload",
        "//benchmarks/rdma:wire",
    ],
)

xrcbus_binary(
    name = "nats",
    srcs = ["nats.cc"],
    deps = [
        ":workload",
        "@sys//:nats",
    ],
)

# These two are manual because only `tools/deps bench` installs their libraries.
xrcbus_binary(
    name = "zeromq",
    srcs = ["zeromq.cc"],
    tags = ["manual"],
    deps = [
        ":workload",
        "@sys//:zmq",
    ],
)

xrcbus_binary(
    name = "iceoryx",
    srcs = ["iceoryx.cc"],
    # Debian ships no pkg-config file for it.
    copts = ["-idirafter/usr/include/iceoryx/v2.0.3"],
    linkopts = ["-liceoryx_binding_c"],
    tags = ["manual"],
    deps = [":workload"],
)
