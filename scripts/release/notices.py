"""Prints the licences of what is linked into the static binary, each distinct text once.

The argument, if there is one, is the file that holds musl's.
"""

import json
import subprocess
import sys
from pathlib import Path

PREAMBLE = """\
The static cfn-ready binary contains the musl C library (MIT), LLVM's libunwind
(Apache-2.0 WITH LLVM-exception), Rust's standard library (MIT OR Apache-2.0)
and the crates below.
"""
NOTICES = ("LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE")
TARGET = "x86_64-unknown-linux-musl"


def cargo(arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments.split(), "--locked", "--quiet"], text=True)


def main() -> None:
    tree = cargo(f"tree --edges normal,no-proc-macro --prefix none --target {TARGET}")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    packages = json.loads(cargo(f"metadata --format-version 1 --filter-platform {TARGET}"))["packages"]
    users = {Path(name).read_text(errors="replace").strip(): ["musl"] for name in sys.argv[1:]}
    print(PREAMBLE)
    for package in packages:
        if not package["source"] or (package["name"], "v" + package["version"]) not in linked:
            continue
        print(f"{package['name']} {package['version']}: {package['license']}")
        for path in sorted(Path(package["manifest_path"]).parent.iterdir()):
            if path.is_file() and path.name.upper().startswith(NOTICES):
                users.setdefault(path.read_text(errors="replace").strip(), []).append(package["name"])
    for text, names in users.items():
        print(f"\n==== {', '.join(names)}\n\n{text}")


if __name__ == "__main__":
    main()
