load("//bazel:defs.bzl", "xrcbus_binary", "xrcbus_test")

xrcbus_binary(
    name = "worker",
    testonly = True,
    srcs = [
        "ledger.h",
        "worker_main.cc",
    ],
    deps = [
        "//bazel:sanitizer_defaults",
        "//client",
        "//tests/support:shared_array",
    ],
)

xrcbus_test(
    name = "queues_test",
    timeout = "long",
    srcs = [
        "farm.h",
        "hopeless_test.cc",
        "jobs_test.cc",
        "keys_test.cc",
        "ledger.h",
        "named_test.cc",
        "processes_test.cc",
    ],
    data = [
        ":worker",
        "//cli:xrcbus",
        "//server:xrcbus-broker",
    ],
    deps = [
        "//client",
        "//tests/nats:peer",
        "//tests/support",
        "//tests/support:shared_array",
    ],
)
