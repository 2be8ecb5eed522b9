"""Keeps golden.txt, whose bits may change only with the version of the arithmetic.

`./run golden` rewrites it. The file ends with a seal, which shows any other edit.
"""

import argparse
import hashlib
import re
import subprocess
import sys
from pathlib import Path

GOLDEN = Path(__file__).resolve().with_name("golden.txt")
CHANGELOG = GOLDEN.parents[2] / "CHANGELOG.md"

Bits = dict[str, str]  # A hash for each case, and the "version".


def parse(text: str) -> Bits:
    return dict(line.split(" ", 1) for line in text.splitlines() if not line.startswith("#"))


def sealed(bits: Bits) -> str:
    cases = "".join(f"{name} {bits[name]}\n" for name in sorted(bits) if name != "version")
    body = f"version {bits.get('version')}\n{cases}"
    return f"{body}# Written by ./run golden: {hashlib.sha256(body.encode()).hexdigest()[:16]}\n"


def fault_in_seal(text: str) -> str | None:
    if text == sealed(parse(text)):
        return None
    return "golden.txt is not as ./run golden wrote it; restore it, and run that"


def fault_in_changelog(bits: Bits, changelog: str) -> str | None:
    if re.search(rf"arithmetic\s+version\s+{bits['version']}\b", changelog, re.IGNORECASE):
        return None
    return f'CHANGELOG.md must tell users of "arithmetic version {bits["version"]}"'


def fault_in_change(old: Bits, new: Bits) -> str | None:
    """New cases need no new version."""
    if int(new["version"]) > int(old["version"]):
        return None
    changed = [name for name in old if old[name] != new.get(name)]
    if not changed:
        return None
    return f"raise kArithmeticVersion in kernels/arithmetic.h; these changed: {' '.join(changed)}"


def main() -> str | None:
    parser = argparse.ArgumentParser(prog="./run golden", description=__doc__)
    parser.add_argument("--program", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--golden", type=Path, default=GOLDEN, help=argparse.SUPPRESS)
    parser.add_argument(
        "--same-version",
        action="store_true",
        help="replace the bits of a version that no release has, or of cases that you edited",
    )
    arguments = parser.parse_args()
    run = subprocess.run([arguments.program], stdout=subprocess.PIPE, text=True, check=False)
    if run.returncode != 0:
        return "golden.txt is kept: the cases fail, or the kernel sets disagree"
    new = parse(run.stdout)
    fault = None
    if not arguments.same_version:
        old = arguments.golden.read_text()
        fault = fault_in_seal(old) or fault_in_change(parse(old), new)
    fault = fault or fault_in_changelog(new, CHANGELOG.read_text())
    if fault is None:
        arguments.golden.write_text(sealed(new))
    return fault


if __name__ == "__main__":
    sys.exit(main())
