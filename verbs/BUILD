load("//bazel:defs.bzl", "xrcbus_library")

xrcbus_library(
    name = "api",
    hdrs = ["api.h"],
    visibility = ["//visibility:public"],
)
