load("//bazel:defs.bzl", "xrcbus_test")

# Needs the devices of tools/rdma-vm: `tools/test --guest` runs it there.
xrcbus_test(
    name = "guest_test",
    srcs = [
        "cable.cc",
        "cable.h",
        "fabric_test.cc",
        "faults_test.cc",
        "iwarp_test.cc",
        "removal_test.cc",
        "soft_roce_test.cc",
        "tcp_test.cc",
    ],
    data = [
        "//cli:xrcbus",
        "//server:xrcbus-broker",
    ],
    tags = ["manual"],
    deps = [
        "//client",
        "//core/base",
        "//tests/operate:tcp_client",
        "//tests/support",
    ],
)
