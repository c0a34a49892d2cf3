load("//bazel:defs.bzl", "xrcbus_binary", "xrcbus_test")

PROGRAMS = [
    "//cli:xrcbus",
    "//server:xrcbus-broker",
]

# tools/test also runs this one on Soft-RoCE, and on a card.
xrcbus_test(
    name = "transport_test",
    srcs = [
        "exposure_test.cc",
        "transport_test.cc",
    ],
    data = PROGRAMS,
    visibility = ["//tests/mlx5:__pkg__"],
    deps = [
        "//client",
        "//core/base",
        "//core/rdma",
        "//tests/support",
        "//tests/support:peers",
    ],
)

# The same program on the other profiles of the software device.
[sh_test(
    name = "transport_%s_test" % profile,
    srcs = [":transport_test"],
    data = PROGRAMS + [":transport_test"],
    env = {"SOFTRDMA_PROFILE": profile},
    tags = ["no_sanitizer"],
) for profile in [
    "hns",
    "qedr",
    "bnxt_re",
    "erdma",
    "irdma",
]]

xrcbus_test(
    name = "cli_test",
    srcs = [
        "cli_bench_test.cc",
        "cli_record_test.cc",
        "cli_test.cc",
    ],
    data = PROGRAMS,
    deps = ["//tests/support"],
)

genrule(
    name = "sdk_manual_source",
    srcs = ["//docs:sdk.md"],
    outs = ["sdk_manual.cc"],
    cmd = "sed -n '/^```cpp$$/,/^```$$/{/^```/!p}' $< >$@",
)

# All the C++ of docs/sdk.md, as one program.
xrcbus_binary(
    name = "sdk_manual",
    testonly = True,
    srcs = ["sdk_manual.cc"],
    deps = [
        "//bazel:sanitizer_defaults",
        "//client",
    ],
)

xrcbus_test(
    name = "examples_test",
    srcs = ["examples_test.cc"],
    data = PROGRAMS + [
        ":sdk_manual",
        "//docs:cli.md",
        "//examples:cluster_control",
        "//examples:data_acquisition",
        "//examples:event_builder",
        "//examples:market_data",
        "//tools:demo",
    ],
    deps = ["//tests/support"],
)
