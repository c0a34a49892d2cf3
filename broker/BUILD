load("//bazel:defs.bzl", "xrcbus_library", "xrcbus_test")

package(default_visibility = [
    "//benchmarks:__subpackages__",
    "//nats:__subpackages__",
    "//server:__subpackages__",
    "//tests:__subpackages__",
])

xrcbus_library(
    name = "settings",
    srcs = [
        "access.cc",
        "options.cc",
        "stats.cc",
    ],
    hdrs = [
        "access.h",
        "options.h",
        "stats.h",
        "subscription_spec.h",
    ],
    deps = [
        "//core:base",
        "//verbs:address",
        "@sys//:json",
    ],
)

# One shard's messaging, with no I/O.
xrcbus_library(
    name = "router",
    srcs = [
        "record_log.cc",
        "router.cc",
        "router_publish.cc",
        "session.cc",
        "subject_cache.cc",
        "subscription.cc",
    ],
    hdrs = [
        "conflator.h",
        "matcher.h",
        "record_log.h",
        "router.h",
        "run.h",
        "session.h",
        "shard_state.h",
        "stored_record.h",
        "subject_cache.h",
        "subscription.h",
    ],
    deps = [
        ":settings",
        "//core:streams",
    ],
)

# One shard's queues and queue pairs.
xrcbus_library(
    name = "transport",
    srcs = [
        "fabric.cc",
        "host_channels.cc",
        "rc_peers.cc",
    ],
    hdrs = [
        "fabric.h",
        "host_channels.h",
        "rc_peers.h",
    ],
    visibility = ["//visibility:private"],
    deps = [
        ":router",
        "//core:io",
        "//rc_fallback",
        "//xrc:host_channel",
    ],
)

xrcbus_library(
    name = "broker",
    srcs = [
        "attachment.h",
        "baseline_bridge.cc",
        "baseline_bridge.h",
        "broker.cc",
        "connection.cc",
        "connection.h",
        "connection_handshake.cc",
        "coordinator.cc",
        "coordinator.h",
        "hub.cc",
        "hub.h",
        "interest.cc",
        "listeners.cc",
        "listeners.h",
        "local_port.cc",
        "local_port.h",
        "local_session.cc",
        "local_session.h",
        "mailbox.cc",
        "mailbox.h",
        "session_handle.cc",
        "session_handle.h",
        "session_table.cc",
        "session_table.h",
        "shard.cc",
        "shard.h",
    ],
    hdrs = [
        "broker.h",
        "gateway.h",
        "interest.h",
    ],
    deps = [
        ":router",
        ":settings",
        ":transport",
        "//core:control",
    ],
)

xrcbus_test(
    name = "access_test",
    srcs = ["access_test.cc"],
    deps = [":settings"],
)

xrcbus_test(
    name = "router_test",
    srcs = [
        "router_burst_test.cc",
        "router_replay_test.cc",
        "router_test.cc",
        "router_test_rig.h",
    ],
    deps = [":router"],
)

xrcbus_test(
    name = "rc_peers_test",
    srcs = ["rc_peers_test.cc"],
    deps = [
        ":transport",
        "//tests/support:peers",
    ],
)
