load("//bazel:defs.bzl", "xrcbus_library", "xrcbus_test_library")

package(default_visibility = ["//visibility:public"])

# A test that starts //cli:xrcbus or //server:xrcbus-broker lists it in its own `data`.
xrcbus_test_library(
    name = "support",
    srcs = [
        "broker_process.cc",
        "environment.cc",
        "json.cc",
        "process.cc",
    ],
    hdrs = [
        "broker_process.h",
        "environment.h",
        "json.h",
        "must.h",
        "process.h",
    ],
    deps = [
        "@sys//:absl",
        "@sys//:gtest",
        "@sys//:json",
    ],
)

# For tests that work below the SDK.
xrcbus_test_library(
    name = "peers",
    srcs = [
        "cm.cc",
        "device.cc",
        "raw_peer.cc",
    ],
    hdrs = [
        "cm.h",
        "device.h",
        "raw_peer.h",
    ],
    deps = [
        ":support",
        "//core/stream",
        "//core/net",
        "//core/rdma",
        "//softrdma:faults",
    ],
)

xrcbus_test_library(
    name = "wiretap",
    srcs = ["wiretap.cc"],
    hdrs = ["wiretap.h"],
    deps = [
        ":support",
        "//core/net",
    ],
)

xrcbus_library(
    name = "shared_array",
    testonly = True,
    hdrs = ["shared_array.h"],
)

xrcbus_library(
    name = "stepped_connection",
    testonly = True,
    hdrs = ["stepped_connection.h"],
    deps = ["//core/transport:client_transport"],
)
