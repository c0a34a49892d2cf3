load("//bazel:defs.bzl", "xrcbus_test")

xrcbus_test(
    name = "messaging_test",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    data = [
        "//cli:xrcbus",
        "//server:xrcbus-broker",
    ],
    deps = [
        "//broker",
        "//client",
        "//core/base",
        "//softrdma:faults",
        "//tests/support:wiretap",
        "//tests/support",
    ],
)
