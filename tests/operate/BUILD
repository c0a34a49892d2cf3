load("//bazel:defs.bzl", "xrcbus_test")

xrcbus_test(
    name = "operate_test",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    data = [
        "//docs:configuration.md",
        "//cli:xrcbus",
        "//packaging:broker.toml",
        "//server:xrcbus-broker",
    ],
    deps = [
        "//client",
        "//tests/support:peers",
    ],
)
