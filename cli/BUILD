load("//bazel:defs.bzl", "xrcbus_binary", "xrcbus_library", "xrcbus_test")

package(default_visibility = ["//cli:__subpackages__"])

# What the commands share.
xrcbus_library(
    name = "common",
    srcs = [
        "connection.cc",
        "console.cc",
        "interrupt.cc",
        "line_reader.cc",
        "printer.cc",
        "text.cc",
    ],
    hdrs = [
        "connection.h",
        "console.h",
        "interrupt.h",
        "line_reader.h",
        "printer.h",
        "text.h",
    ],
    deps = [
        "//client",
        "@sys//:absl",
    ],
)

xrcbus_library(
    name = "commands",
    srcs = [
        "pub.cc",
        "request.cc",
        "stats.cc",
        "stats_table.cc",
        "sub.cc",
    ],
    hdrs = [
        "commands.h",
        "stats_table.h",
    ],
    deps = [
        ":common",
        "//client",
        "@sys//:absl",
        "@sys//:json",
    ],
)

xrcbus_library(
    name = "arguments",
    srcs = [
        "arguments.cc",
        "flags.h",
    ],
    hdrs = ["arguments.h"],
    # Optimising CLI11 takes half a minute, for code that runs once.
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    deps = [
        ":commands",
        ":common",
        "//cli/bench",
        "//client",
        "@sys//:absl",
        "@sys//:cli11",
    ],
)

xrcbus_binary(
    name = "xrcbus",
    srcs = ["main.cc"],
    visibility = ["//visibility:public"],
    deps = [
        ":arguments",
        ":commands",
        ":common",
        "//bazel:sanitizer_defaults",
        "//cli/bench",
        "//cli/doctor",
    ],
)

xrcbus_test(
    name = "units_test",
    size = "small",
    srcs = ["units_test.cc"],
    deps = [
        ":commands",
        ":common",
        "//cli/bench",
    ],
)
