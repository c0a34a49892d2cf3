# Debian's programs are not instrumented, so they cannot load a library that is.
sh_test(
    name = "stock_test",
    srcs = ["//tools:lib/pytest"],
    args = ["$(rootpath stock_test.py)"],
    data = [
        "stock_test.py",
        "//softrdma/preload:libsoftrdma-preload.so",
    ],
    tags = ["no_sanitizer"],
)
