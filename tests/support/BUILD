load("//bazel:defs.bzl", "xrcbus_test_library")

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
        "process.h",
    ],
    deps = [
        "@sys//:gtest",
        "@sys//:json",
    ],
)
