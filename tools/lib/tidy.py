"""Runs clang-tidy on the files named, which must be in compile_commands.json.

A clean result is remembered under a hash of all that it depends on: clang-tidy's version and
configuration, the compiler's arguments, and the name and content of every file included.
"""

import functools
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIDY = "clang-tidy-22"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "xrcbus" / "tidy"


@functools.cache
def digest_of(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


@functools.cache
def settings_for(folder: Path) -> list[str]:
    return [subprocess.check_output([TIDY, option, folder / "any.cc", "--"], text=True)
            for option in ("--version", "--dump-config")]


def cache_entry(source: str, command: list[str]) -> Path | None:
    """None if the file cannot be preprocessed; clang-tidy will say why."""
    rule = subprocess.run([*command, "-M", "-w", "-D__clang_analyzer__"],
                          capture_output=True, text=True)
    if rule.returncode != 0:
        return None
    included = [word for word in rule.stdout.split()[1:] if word != "\\"]
    inputs = [settings_for(Path(source).parent), command,
              [(path, digest_of(path)) for path in included]]
    return CACHE / hashlib.sha256(json.dumps(inputs).encode()).hexdigest()


def check(source: str, command: list[str] | None) -> bool:
    if command is None:
        print(f"{source}: no Bazel target compiles this file", flush=True)
        return False
    entry = cache_entry(source, command)
    if entry and entry.exists():
        return True
    result = subprocess.run([TIDY, "--quiet", "-p", ".", source], stdout=subprocess.PIPE,
                            stderr=subprocess.STDOUT, text=True)
    if result.returncode != 0:
        print(result.stdout, end="", flush=True)
    elif entry:
        entry.touch()
    return result.returncode == 0


def main(sources: list[str]) -> int:
    database = json.loads(Path("compile_commands.json").read_text())
    commands = {entry["file"]: entry["arguments"] for entry in database}
    CACHE.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        clean = list(pool.map(check, sources, map(commands.get, sources)))
    return 0 if all(clean) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
