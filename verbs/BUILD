load("//bazel:defs.bzl", "xrcbus_library")

xrcbus_library(
    name = "api",
    srcs = ["api.cc"],
    hdrs = ["api.h"],
    visibility = ["//visibility:public"],
    deps = [
        "//softrdma",
        "@sys//:ibverbs",
        "@sys//:rdmacm",
    ],
)

xrcbus_library(
    name = "address",
    srcs = ["address.cc"],
    hdrs = [
        "address.h",
        "status.h",
    ],
    visibility = ["//visibility:public"],
    deps = ["@sys//:absl"],
)

xrcbus_library(
    name = "verbs",
    srcs = [
        "cm.cc",
        "device.cc",
        "memory.cc",
        "queue_pair.cc",
        "queues.cc",
    ],
    hdrs = [
        "cm.h",
        "device.h",
        "memory.h",
        "queue_pair.h",
        "queues.h",
    ],
    visibility = [
        "//benchmarks:__subpackages__",
        "//cli/doctor:__pkg__",
        "//core:__pkg__",
        "//tests:__subpackages__",
        "//xrc:__pkg__",
    ],
    deps = [
        ":address",
        ":api",
    ],
)
