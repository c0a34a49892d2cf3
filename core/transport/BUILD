load("//bazel:defs.bzl", "xrcbus_library", "xrcbus_test")

xrcbus_library(
    name = "path_options",
    srcs = ["path_options.cc"],
    hdrs = ["path_options.h"],
    visibility = [
        "//broker:__subpackages__",
        "//client:__subpackages__",
        "//rc_fallback:__subpackages__",
        "//xrc:__subpackages__",
    ],
    deps = ["//core/base"],
)

xrcbus_library(
    name = "client_transport",
    srcs = ["client_handshake.cc"],
    hdrs = [
        "client_handshake.h",
        "client_transport.h",
    ],
    visibility = [
        "//client:__subpackages__",
        "//rc_fallback/client:__pkg__",
        "//tcp/client:__pkg__",
        "//tests/support:__pkg__",
    ],
    deps = [
        "//core/net",
        "//core/stream",
    ],
)

xrcbus_library(
    name = "transport_stats",
    hdrs = ["transport_stats.h"],
    visibility = ["//broker/common:__pkg__"],
)

xrcbus_library(
    name = "broker_transport",
    srcs = ["mailbox.cc"],
    hdrs = [
        "broker_transport.h",
        "dispatch.h",
        "mailbox.h",
    ],
    visibility = [
        "//broker/shard:__pkg__",
        "//broker/store/disk:__pkg__",
        "//rc_fallback/broker:__pkg__",
        "//tcp/broker:__pkg__",
    ],
    deps = [
        ":transport_stats",
        "//core/memory",
        "//core/stream",
    ],
)

xrcbus_test(
    name = "mailbox_test",
    srcs = ["mailbox_test.cc"],
    deps = [":broker_transport"],
)
