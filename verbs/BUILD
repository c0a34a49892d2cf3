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
