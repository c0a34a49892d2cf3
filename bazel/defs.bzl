"""The project's C++ rules: the native ones, with warnings as errors."""

load(":joined.bzl", "joinable")

WARNINGS = ["-Wall", "-Wextra", "-Wshadow", "-Wno-missing-field-initializers", "-Werror"]

# Fuzzers share the ASan lane's objects, so that lane instruments the code that parses input.
FUZZER_COVERAGE = select({
    "//tools:asan": ["-fsanitize=fuzzer-no-link"],
    "//conditions:default": [],
})
_FUZZED_FOLDERS = ["broker/store/disk", "core", "nats", "proto", "tcp"]

# GCC stops inlining once a translation unit has grown by 40%. Joined sources get there long before
# their hot paths are done, and then call even the smallest functions. Clang has no such limit.
_KEEP_INLINING = ["--param=inline-unit-growth=200", "-Wno-unused-command-line-argument"]
_HOT_FOLDERS = ["broker/routing", "broker/shard", "client", "rc_fallback", "softrdma/queues", "xrc"]

def _is_in(folders):
    return any([native.package_name().startswith(folder) for folder in folders])

def xrcbus_library(name, copts = [], **kwargs):
    copts = copts + (_KEEP_INLINING if _is_in(_HOT_FOLDERS) else [])
    joinable(
        native.cc_library,
        name = name,
        is_test_code = kwargs.get("testonly", False),
        link_all = kwargs.get("alwayslink", False),
        copts = WARNINGS + copts + (FUZZER_COVERAGE if _is_in(_FUZZED_FOLDERS) else []),
        **kwargs
    )

def xrcbus_binary(name, copts = [], **kwargs):
    native.cc_binary(name = name, copts = WARNINGS + copts, **kwargs)

# Optimising GoogleTest's macros would take longer than running the tests.
_UNOPTIMISED = ["-O0", "-U_FORTIFY_SOURCE"]

def xrcbus_test_library(name, copts = [], **kwargs):
    xrcbus_library(name = name, copts = _UNOPTIMISED + copts, testonly = True, **kwargs)

def xrcbus_test(name, copts = [], deps = [], **kwargs):
    """A GoogleTest binary."""
    joinable(
        native.cc_test,
        name = name,
        is_test_code = True,
        link_all = True,
        copts = WARNINGS + _UNOPTIMISED + copts,
        deps = deps + ["//bazel:sanitizer_defaults", "//bazel:test_profile", "@sys//:gtest_main"],
        **kwargs
    )

def xrcbus_proto_library(name, src, **kwargs):
    """The C++ code for one .proto file, from the system's protoc."""
    stem = src[:-len(".proto")]
    native.genrule(
        name = name + "_sources",
        srcs = [src],
        outs = [stem + ".pb.cc", stem + ".pb.h"],
        cmd = "protoc -I$$(dirname $$(dirname $<)) --cpp_out=$$(dirname $(@D)) $<",
    )
    native.cc_library(
        name = name,
        srcs = [stem + ".pb.cc"],
        hdrs = [stem + ".pb.h"],
        copts = ["-O1"],
        deps = ["@sys//:protobuf"],
        **kwargs
    )

def xrcbus_package_library(**kwargs):
    """The library of a whole folder, named after it: every source and header but the tests'."""
    tests = ["*_test.cc", "*_test_rig.h"]
    xrcbus_library(
        name = native.package_name().split("/")[-1],
        srcs = native.glob(["*.cc"], exclude = tests),
        hdrs = native.glob(["*.h"], exclude = tests),
        **kwargs
    )
