load("//bazel:defs.bzl", "xrcbus_test")

# A sanitizer has its own allocator, and makes system calls of its own.
xrcbus_test(
    name = "steady_state_test",
    srcs = [
        "meter.cc",
        "meter.h",
        "steady_state_test.cc",
    ],
    tags = ["no_sanitizer"],
    deps = [
        "//broker",
        "//client",
        "//tests/support",
    ],
)

xrcbus_test(
    name = "sleep_test",
    srcs = ["sleep_test.cc"],
    data = ["//server:xrcbus-broker"],
    deps = [
        "//client",
        "//tests/support",
    ],
)
