load("//bazel:defs.bzl", "xrcbus_test")
load("//bazel:fuzz.bzl", "xrcbus_fuzz_test")

xrcbus_test(
    name = "tcp_test",
    srcs = glob(["*_test.cc"]),
    data = [
        "//cli:xrcbus",
        "//server:xrcbus-broker",
    ],
    deps = [
        "//client",
        "//core/stream",
        "//softrdma:faults",
        "//tcp",
        "//tests/operate:tcp_client",
        "//tests/support:wiretap",
    ],
)

xrcbus_fuzz_test(
    name = "wire_fuzz",
    srcs = ["wire_fuzz.cc"],
    deps = ["//tcp/client"],
)
