"""The distribution's libraries as the repository @sys, found with pkg-config."""

# Target name: pkg-config modules.
_LIBRARIES = {
    "absl": "absl_status absl_statusor absl_strings absl_str_format absl_time absl_flat_hash_map absl_flat_hash_set absl_any_invocable",
    "benchmark": "benchmark",
    "cli11": "CLI11",
    "gtest": "gmock",
    "gtest_main": "gmock_main",
    "ibverbs": "libibverbs",
    "json": "nlohmann_json",
    "nats": "libnats",
    "openssl": "openssl",
    "prometheus": "prometheus-cpp-core",
    "protobuf": "protobuf-lite",
    "protobuf_c": "libprotobuf-c",
    "rdmacm": "librdmacm",
    "spdlog": "spdlog",
    "sqlite": "sqlite3",
    "toml": "tomlplusplus",
    "xxhash": "libxxhash",
    "zmq": "libzmq",
}

# Libraries that Debian ships with no pkg-config file. Target name: linker flags.
_UNLISTED = {
    "rapidcheck": "-lrapidcheck",
}

def _pkg_config(ctx, query, modules):
    result = ctx.execute(["pkg-config", query] + modules.split(" "))
    return [word for word in result.stdout.strip().split(" ") if word] if result.return_code == 0 else None

def _library(ctx, name, modules):
    cflags = _pkg_config(ctx, "--cflags", modules)
    if cflags == None:
        # A missing library fails the targets that use it, and no others.
        complaint = "echo 'pkg-config cannot find %s: run tools/deps' >&2; false" % modules
        return "\n".join([
            "genrule(name = 'no_%s', outs = ['no_%s.h'], cmd = %r)" % (name, name, complaint),
            "cc_library(name = %r, hdrs = ['no_%s.h'])" % (name, name),
        ])
    defines = [flag[2:] for flag in cflags if flag.startswith("-D")]
    linkopts = _pkg_config(ctx, "--libs", modules)
    return "cc_library(name = %r, defines = %r, linkopts = %r)" % (name, defines, linkopts)

def _system_repository_impl(ctx):
    rules = ["package(default_visibility = ['//visibility:public'])"]
    rules += [_library(ctx, name, modules) for name, modules in _LIBRARIES.items()]
    rules += ["cc_library(name = %r, linkopts = %r)" % (name, flags.split(" ")) for name, flags in _UNLISTED.items()]
    ctx.file("BUILD", "\n".join(rules) + "\n")

_system_repository = repository_rule(
    implementation = _system_repository_impl,
    environ = ["PKG_CONFIG_PATH"],
    configure = True,
    local = True,
)

def xrcbus_system_libraries():
    """Declares @sys. A workspace that uses the SDK calls this too."""
    _system_repository(name = "sys")
