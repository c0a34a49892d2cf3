load("//bazel:defs.bzl", "xrcbus_library", "xrcbus_test")
load("//bazel:fuzz.bzl", "xrcbus_fuzz_test")

# Optimised, unlike most test code, since the simulation runs on it.
xrcbus_library(
    name = "rig",
    testonly = True,
    srcs = [
        "simulated_disk.cc",
        "store_rig.cc",
    ],
    hdrs = [
        "simulated_disk.h",
        "store_rig.h",
    ],
    deps = [
        "//broker/store/disk",
        "//tests/support",
    ],
)

xrcbus_test(
    name = "disk_test",
    srcs = [
        "reading_test.cc",
        "recovery_test.cc",
        "retention_test.cc",
    ],
    deps = [":rig"],
)

xrcbus_fuzz_test(
    name = "segment_fuzz",
    testonly = True,
    srcs = ["segment_fuzz.cc"],
    deps = [":rig"],
)

xrcbus_library(
    name = "simulation",
    testonly = True,
    srcs = [
        "simulated_bus.cc",
        "simulated_bus.h",
        "simulation.cc",
    ],
    hdrs = ["simulation.h"],
    deps = [
        ":rig",
        "//broker/routing",
        "//client:dispatcher",
        "//tests/support:stepped_connection",
    ],
)

# With XRCBUS_STRESS_DIVISOR=1 it runs 100,000 schedules.
xrcbus_test(
    name = "simulation_test",
    timeout = "long",
    srcs = ["simulation_test.cc"],
    deps = [":simulation"],
)

xrcbus_test(
    name = "store_test",
    srcs = [
        "consumer_test.cc",
        "limits_test.cc",
        "restart_test.cc",
        "stored_bus.h",
    ],
    data = [
        "//cli:xrcbus",
        "//server:xrcbus-broker",
    ],
    deps = [
        "//client",
        "//tests/support",
    ],
)
