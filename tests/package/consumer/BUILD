# This package is copied into a workspace of its own. It is also built here, under the same name.

cc_binary(
    name = "consumer",
    srcs = ["main.cc"],
    deps = ["@xrcbus//client"],
)
