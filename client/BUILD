load("//bazel:defs.bzl", "xrcbus_library")

xrcbus_library(
    name = "client",
    hdrs = glob(["include/xrcbus/*.h"]),
    includes = ["include"],
    visibility = ["//visibility:public"],
    deps = ["@sys//:absl"],
)
