load("//bazel:defs.bzl", "xrcbus_library", "xrcbus_test")

package(default_visibility = [
    "//benchmarks:__subpackages__",
    "//broker:__pkg__",
    "//client:__pkg__",
    "//rc_fallback:__pkg__",
    "//tests:__subpackages__",
    "//xrc:__pkg__",
])

xrcbus_library(
    name = "base",
    srcs = [
        "mutex.cc",
        "os.cc",
        "subject.cc",
        "text.cc",
    ],
    hdrs = [
        "clock.h",
        "mutex.h",
        "os.h",
        "ring.h",
        "spin.h",
        "subject.h",
        "text.h",
        "version.h",
    ],
    linkopts = ["-pthread"],
    visibility = ["//visibility:public"],
    deps = [
        "//proto:wire",
        "@sys//:absl",
    ],
)

# Sequencing, credit and framing, with no I/O.
xrcbus_library(
    name = "streams",
    srcs = [
        "record_reader.cc",
        "send_stream.cc",
        "window_pool.cc",
    ],
    hdrs = [
        "frame_pool.h",
        "link.h",
        "receive_stream.h",
        "record_reader.h",
        "send_stream.h",
        "window_pool.h",
    ],
    deps = [":base"],
)

xrcbus_library(
    name = "control",
    srcs = ["control_stream.cc"],
    hdrs = ["control_stream.h"],
    deps = [
        ":base",
        "//proto:control",
    ],
)

xrcbus_library(
    name = "io",
    srcs = [
        "receive_pool.cc",
        "send_queue.cc",
    ],
    hdrs = [
        "receive_pool.h",
        "send_queue.h",
    ],
    deps = [
        ":streams",
        "//verbs",
    ],
)

xrcbus_test(
    name = "properties_test",
    srcs = ["properties_test.cc"],
    deps = [
        ":streams",
        "@sys//:rapidcheck",
    ],
)

xrcbus_test(
    name = "mutex_test",
    srcs = ["mutex_test.cc"],
    deps = [":base"],
)
