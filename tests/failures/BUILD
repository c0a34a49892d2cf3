load("//bazel:defs.bzl", "xrcbus_binary", "xrcbus_library", "xrcbus_test")

xrcbus_library(
    name = "traffic",
    testonly = True,
    srcs = [
        "readers.cc",
        "source.cc",
    ],
    hdrs = [
        "readers.h",
        "source.h",
    ],
    deps = [
        "//client",
        "//tests/support:shared_array",
    ],
)

xrcbus_binary(
    name = "reader",
    testonly = True,
    srcs = ["reader_main.cc"],
    deps = [
        ":traffic",
        "//bazel:sanitizer_defaults",
    ],
)

xrcbus_test(
    name = "failures_test",
    timeout = "long",
    srcs = [
        "admission_test.cc",
        "bare_peers.cc",
        "bare_peers.h",
        "channel_test.cc",
        "client_device_test.cc",
        "device_test.cc",
        "handshake_events_test.cc",
        "loss_test.cc",
        "reconnect_test.cc",
        "resources_test.cc",
        "scene.cc",
        "scene.h",
        "setup_test.cc",
        "shared_target_test.cc",
        "stray_test.cc",
        "xrc_retry_test.cc",
    ],
    data = [
        ":reader",
        "//cli:xrcbus",
        "//server:xrcbus-broker",
    ],
    visibility = ["//tests/mlx5:__pkg__"],
    deps = [
        ":traffic",
        "//client",
        "//client/connect",
        "//core/rdma",
        "//softrdma:faults",
        "//tests/operate:tcp_client",
        "//tests/support:peers",
        "//xrc/client:domain",
    ],
)
