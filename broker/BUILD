load("//bazel:defs.bzl", "xrcbus_library")

xrcbus_library(
    name = "broker",
    hdrs = glob(["*.h"]),
    visibility = ["//visibility:public"],
    deps = ["//core:base"],
)
