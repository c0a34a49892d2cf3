load("//bazel:defs.bzl", "xrcbus_binary", "xrcbus_library", "xrcbus_test")

xrcbus_library(
    name = "simulation",
    testonly = True,
    srcs = [
        "broker_model.cc",
        "broker_model.h",
        "client_model.cc",
        "client_model.h",
        "hardware.cc",
        "hardware.h",
        "simulation.cc",
        "transport_model.cc",
        "transport_model.h",
        "world.h",
    ],
    hdrs = ["simulation.h"],
    deps = [
        "//broker/routing",
        "//client:dispatcher",
        "//tests/support:stepped_connection",
        "//xrc/broker:repair",
    ],
)

xrcbus_binary(
    name = "simulate",
    testonly = True,
    srcs = ["simulate_main.cc"],
    deps = [":simulation"],
)

xrcbus_test(
    name = "simulation_test",
    srcs = ["simulation_test.cc"],
    deps = [
        ":simulation",
        "//tests/support",
    ],
)

genrule(
    name = "plant_bugs",
    testonly = True,
    srcs = [
        "plant_bugs.sed",
        "//client:session.cc",
        "//client:session_calls.cc",
        "//client:session_frames.cc",
        "//client:session_restart.cc",
        "//client/publish:publisher.cc",
    ],
    outs = ["session_with_bugs.cc"],
    cmd = "sed -f $(location plant_bugs.sed) $(location //client:session.cc) " +
          "$(location //client:session_calls.cc) $(location //client:session_restart.cc) " +
          "$(location //client:session_frames.cc) $(location //client/publish:publisher.cc) > $@",
)

# The linker finds every function of those two libraries here, and so leaves out their own.
xrcbus_test(
    name = "planted_bugs_test",
    srcs = [
        "planted_bugs_test.cc",
        "session_with_bugs.cc",
    ],
    linkstatic = True,
    deps = [
        ":simulation",
        "//client:session",
    ],
)

xrcbus_test(
    name = "farm_test",
    timeout = "long",
    srcs = [
        "farm_model.cc",
        "farm_model.h",
        "farm_test.cc",
    ],
    deps = [
        "//broker/routing",
        "//client:dispatcher",
        "//tests/support",
        "//tests/support:stepped_connection",
    ],
)
