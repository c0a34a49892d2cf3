load("//bazel:defs.bzl", "xrcbus_package_library", "xrcbus_test")

# One shard's subjects, subscriptions and queue groups, with no I/O.
xrcbus_package_library(
    visibility = [
        "//benchmarks:__subpackages__",
        "//broker:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//broker/common",
        "//broker/store",
        "//broker/store/disk",
        "//core/memory",
        "//core/stream",
    ],
)

xrcbus_test(
    name = "router_test",
    srcs = [
        "router_bundle_test.cc",
        "router_burst_test.cc",
        "router_catch_up_test.cc",
        "router_group_test.cc",
        "router_isolation_test.cc",
        "router_large_test.cc",
        "router_replay_test.cc",
        "router_test.cc",
        "router_test_rig.h",
        "subject_cache_test.cc",
    ],
    deps = [":routing"],
)
