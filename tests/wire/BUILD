load("//bazel:defs.bzl", "xrcbus_test")
load("//bazel:fuzz.bzl", "xrcbus_fuzz_test")

xrcbus_test(
    name = "bytes_test",
    srcs = ["bytes_test.cc"],
    deps = ["//proto:wire"],
)

xrcbus_test(
    name = "golden_test",
    srcs = ["golden_test.cc"],
    deps = ["//core/stream"],
)

xrcbus_test(
    name = "peers_test",
    srcs = ["peers_test.cc"],
    data = [
        "//cli:xrcbus",
        "//examples:legacy_client",
        "//server:xrcbus-broker",
        "//softrdma/preload:libsoftrdma-preload.so",
    ],
    deps = ["//tests/support:peers"],
)

xrcbus_fuzz_test(
    name = "decoders_fuzz",
    srcs = ["decoders_fuzz.cc"],
    corpus = ["frames.seed"],
    deps = [
        "//broker/routing",
        "//core/stream",
    ],
)
