load("//bazel:defs.bzl", "xrcbus_library", "xrcbus_proto_library")

package(default_visibility = ["//visibility:public"])

exports_files(["control.proto"])

xrcbus_proto_library(
    name = "control",
    src = "control.proto",
)

xrcbus_library(
    name = "wire",
    srcs = [
        "headers.cc",
        "private_data.cc",
        "stored_subject.cc",
    ],
    hdrs = [
        "bytes.h",
        "descriptor.h",
        "expiry.h",
        "frame.h",
        "headers.h",
        "private_data.h",
        "record.h",
        "stored_subject.h",
    ],
    deps = ["@sys//:absl"],
)
