load("//bazel:defs.bzl", "xrcbus_library")

package(default_visibility = ["//visibility:public"])

xrcbus_library(
    name = "base",
    srcs = ["subject.cc", "text.cc"],
    hdrs = ["clock.h", "subject.h", "text.h", "version.h"],
    deps = ["//proto:wire", "@sys//:absl"],
)
