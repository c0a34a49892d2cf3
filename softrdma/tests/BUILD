load("//bazel:defs.bzl", "xrcbus_binary", "xrcbus_library", "xrcbus_test")

xrcbus_library(
    name = "station",
    srcs = ["station.cc"],
    hdrs = ["station.h"],
    visibility = ["//benchmarks/device:__pkg__"],
    deps = ["//softrdma"],
)

xrcbus_binary(
    name = "actor",
    testonly = True,
    srcs = ["actor.cc"],
    deps = [":station"],
)

# What tests/conformance cannot ask of every device: faults, hostility, scale and other users.
xrcbus_test(
    name = "device_test",
    timeout = "long",
    srcs = [
        "actor_process.h",
        "faults_test.cc",
        "port_test.cc",
        "processes_test.cc",
        "profiles_test.cc",
        "read_depth_test.cc",
        "remote_memory_test.cc",
        "unkindness_test.cc",
        "wake_test.cc",
        "windows_test.cc",
    ],
    data = [":actor"],
    env = {"SOFTRDMA_PROFILE": ""},
    deps = [":station"],
)
