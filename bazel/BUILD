load("//bazel:defs.bzl", "xrcbus_library")

xrcbus_library(
    name = "sanitizer_defaults",
    srcs = ["sanitizer_defaults.cc"],
    visibility = ["//visibility:public"],
    alwayslink = True,
)
