"""Local substitutes for the repositories that Bazel would download on its own."""

def _literal_repository_impl(ctx):
    files = dict({"BUILD": ""}, **ctx.attr.files)
    for path in files:
        ctx.file(path, files[path], executable = path.endswith(".sh"))

_literal_repository = repository_rule(
    implementation = _literal_repository_impl,
    attrs = {"files": attr.string_dict()},
)

def _native_rules(name, package, rules):
    macros = ["def {0}(**kwargs):\n    native.{0}(**kwargs)\n".format(rule) for rule in rules.split(" ")]
    _literal_repository(name = name, files = {
        package + "/BUILD": "",
        package + "/defs.bzl": "".join(macros),
    })

def offline_repositories():
    """Declares the substitutes. Only a top-level WORKSPACE may call this."""
    _native_rules("rules_cc", "cc", "cc_binary cc_library cc_test cc_toolchain cc_toolchain_suite")
    _native_rules("rules_java", "java", "java_binary java_import java_library java_runtime java_toolchain")
    _native_rules("rules_python", "python", "py_binary py_library py_test")
    _literal_repository(name = "bazel_skylib", files = {
        "bzl_library.bzl": "def bzl_library(name, **kwargs):\n    native.filegroup(name = name)\n",
    })
    tool = "sh_binary(name = '%s', srcs = ['absent.sh'], visibility = ['//visibility:public'])\n"
    _literal_repository(name = "remote_coverage_tools", files = {
        "BUILD": tool % "lcov_merger" + tool % "coverage_report_generator",
        "absent.sh": "#!/bin/sh\necho 'coverage needs tools that are not installed' >&2\nexit 1\n",
    })
