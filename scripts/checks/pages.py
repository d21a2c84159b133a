"""pages.py BINARY PAGE...   Has the binary parse every configuration and command line in Markdown pages, and checks their links.

It reads toml, sh, console, ini and yaml blocks. A synopsis, or a mistake on purpose, belongs in a text block.
"""

import re
import sys
import tempfile
import textwrap
from pathlib import Path

from usage import Binary, Invalid, lines_of, load_yaml

BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
# Each must be refused, or else the extraction has gone blind.
MISTAKES = (
    ("toml", 'unit = ["docker"]'),
    ("sh", "sudo /usr/bin/cfn-ready check \\\n  --lifecycle-hook ready >/dev/null"),
    ("sh", "true && cfn-ready gate --action pause"),
    ("sh", "cfn-ready chek"),
    ("sh", "trap 'cfn-signal -e $? --stack s --resourse r' EXIT"),
    ("sh", "cfn-signal -e 0"),
    ("sh", "cat >/etc/cfn-ready/config.toml <<EOF\nsystem = 3\nEOF"),
    ("console", "$ cfn-ready signal-resource --stack-name s"),
    ("ini", "ExecStart=-/opt/bin/cfn-ready run --timeout soon"),
    ("yaml", "runcmd:\n  - [cfn-ready, run, --units, docker]"),
    ("yaml", "UserData: !Sub |\n  cfn-ready run --stack ${AWS::StackName} --auth none"),
    ("yaml", "write_files:\n  - {path: /etc/cfn-ready/config.toml, content: '[etdc]'}"),
)


def parse_block(binary: Binary, language: str, text: str) -> None:
    match language:
        case "toml":
            binary.parse_configuration(text)
        case "sh" | "bash" | "ini":
            binary.parse_shell(text)
        case "console":
            binary.parse_shell("\n".join(line[2:] for line in lines_of(text) if line.startswith(("$ ", "# "))))
        case "yaml":
            binary.parse_yaml(load_yaml(text))


def fault_of(binary: Binary, language: str, text: str) -> str | None:
    try:
        parse_block(binary, language, text)
    except Invalid as error:
        return str(error)
    return None


def anchors_of(page: Path) -> set[str]:
    """The headings, as GitHub turns them into anchors."""
    headings = re.findall(r"^#+ (.*)$", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page: Path) -> list[str]:
    faults = []
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            faults.append(f"{page}: the link to {path}#{anchor} is broken")
    return faults


def check(binary: Binary, pages: list[Path]) -> list[str]:
    faults = [f"this mistake passed: {text}" for language, text in MISTAKES if not fault_of(binary, language, text)]
    for page in pages:
        text, binary.calls, binary.configurations = page.read_text(), 0, 0
        for block in BLOCK.finditer(text):
            if fault := fault_of(binary, block[1], textwrap.dedent(block[2])):
                line = text.count("\n", 0, block.start()) + 1
                faults.append(f"{page}:{line}: {fault}")
        faults += broken_links(page)
        print(f"{page}: {binary.calls} command lines, {binary.configurations} configurations")
    return faults


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit("\n\n".join(check(Binary(Path(sys.argv[1]), Path(scratch)), [*map(Path, sys.argv[2:])])) or None)
