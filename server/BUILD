load("//bazel:defs.bzl", "xrcbus_binary", "xrcbus_library", "xrcbus_test")

# None of this is on the data path, and its libraries' headers are slow to optimise.
LIGHTLY = ["-O1"]

xrcbus_library(
    name = "server",
    srcs = glob(
        ["*.cc"],
        exclude = [
            "main.cc",
            "*_test.cc",
        ],
    ),
    hdrs = glob(["*.h"]),
    copts = LIGHTLY,
    deps = [
        "//broker",
        "//core/base",
        "//core/memory",
        "//core/net",
        "//nats",
        "@sys//:absl",
        "@sys//:cli11",
        "@sys//:prometheus",
        "@sys//:spdlog",
        "@sys//:toml",
    ],
)

xrcbus_binary(
    name = "xrcbus-broker",
    srcs = ["main.cc"],
    copts = LIGHTLY,
    visibility = ["//visibility:public"],
    deps = [
        ":server",
        "//bazel:sanitizer_defaults",
    ],
)

xrcbus_test(
    name = "server_test",
    srcs = ["server_test.cc"],
    deps = [":server"],
)
