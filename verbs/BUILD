load("//bazel:defs.bzl", "xrcbus_library", "xrcbus_test")

xrcbus_library(
    name = "api",
    srcs = ["api.cc"],
    hdrs = ["api.h"],
    visibility = ["//visibility:public"],
    deps = [
        "//softrdma:core",
        "@sys//:ibverbs",
        "@sys//:rdmacm",
    ],
)

xrcbus_library(
    name = "base",
    hdrs = [
        "loopback.h",
        "status.h",
    ],
    visibility = ["//core:__subpackages__"],
    deps = ["@sys//:absl"],
)

xrcbus_library(
    name = "verbs",
    srcs = [
        "cm.cc",
        "device.cc",
        "memory.cc",
        "opened_target.cc",
        "provider_records.cc",
        "queue_pair.cc",
        "queues.cc",
        "standard_descriptors.cc",
    ],
    hdrs = [
        "cm.h",
        "device.h",
        "memory.h",
        "opened_target.h",
        "provider_records.h",
        "queue_pair.h",
        "queues.h",
        "standard_descriptors.h",
    ],
    visibility = [
        "//benchmarks:__subpackages__",
        "//cli/doctor:__pkg__",
        "//core/rdma:__pkg__",
        "//rc_fallback:__subpackages__",
        "//tests:__subpackages__",
        "//xrc:__subpackages__",
    ],
    deps = [
        ":api",
        ":base",
    ],
)

xrcbus_test(
    name = "limits_test",
    srcs = [
        "limits_test.cc",
        "provider_records_test.cc",
        "standard_descriptors_test.cc",
    ],
    deps = [
        ":verbs",
        "//tests/support:peers",
    ],
)
