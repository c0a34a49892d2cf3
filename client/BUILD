load("//bazel:defs.bzl", "xrcbus_library", "xrcbus_test")

package(default_visibility = ["//tests:__subpackages__"])

# The simulation plants bugs in a copy.
exports_files(
    [
        "session.cc",
        "session_calls.cc",
        "session_frames.cc",
        "session_restart.cc",
    ],
    visibility = ["//tests/simulation:__pkg__"],
)

xrcbus_library(
    name = "session",
    srcs = [
        "session.cc",
        "session_calls.cc",
        "session_frames.cc",
        "session_restart.cc",
    ],
    hdrs = ["session.h"],
    deps = [
        "//client/publish",
        "//client/subscribe",
    ],
)

xrcbus_library(
    name = "dispatcher",
    srcs = [
        "dispatcher.cc",
        "dispatcher_holds.cc",
        "waiter.cc",
    ],
    hdrs = [
        "dispatcher.h",
        "waiter.h",
    ],
    deps = [":session"],
)

# The SDK. Only include/ is public.
xrcbus_library(
    name = "client",
    srcs = [
        "client.cc",
        "engine.cc",
        "engine.h",
        "engine_close.cc",
        "engine_publish.cc",
        "engine_request.cc",
        "supervisor.cc",
        "supervisor.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":dispatcher",
        "//client/connect",
        "//client/include",
    ],
)

xrcbus_test(
    name = "session_test",
    srcs = [
        "dispatcher_test.cc",
        "session_test.cc",
        "session_test_rig.h",
    ],
    deps = [
        ":dispatcher",
        "//tests/support:stepped_connection",
    ],
)
