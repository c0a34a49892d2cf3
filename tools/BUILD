package(default_visibility = ["//visibility:public"])

exports_files([
    "demo",
    "lib/pytest",
])

# The sanitizer lanes, for select().
[
    config_setting(
        name = lane,
        values = {"platform_suffix": lane},
    )
    for lane in [
        "asan",
        "tsan",
    ]
]
