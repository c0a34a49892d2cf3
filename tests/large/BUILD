load("//bazel:defs.bzl", "xrcbus_test")

xrcbus_test(
    name = "large_test",
    srcs = glob(["*.cc"]),
    data = [
        "//cli:xrcbus",
        "//server:xrcbus-broker",
    ],
    deps = [
        "//softrdma:faults",
        "//tests/support",
    ],
)
