load("//bazel:defs.bzl", "xrcbus_binary")

package(default_visibility = ["//tests:__subpackages__"])

[
    xrcbus_binary(
        name = name,
        srcs = [
            name + ".cc",
            "or_exit.h",
        ],
        deps = [
            "//bazel:sanitizer_defaults",
            "//client",
        ],
    )
    for name in [
        "cluster_control",
        "data_acquisition",
        "market_data",
    ]
]
