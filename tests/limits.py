"""Gives `trieage check` schemas, grammars and regexes past each limit, and fails if a refusal is slow or large.

Run it after `cargo build --release`. It counts processor time, so a busy machine does not fail it.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
MOST_SECONDS, MOST_MEGABYTES = 1.0, 200


def levels(count: int, level: Callable[[Any], Any]) -> Any:
    """A schema in which each definition is made of the one before."""
    definitions = {str(n + 1): level({"$ref": f"#/$defs/{n}"}) for n in range(count)} | {"0": {"const": 1}}
    return {"properties": {"a": {"$ref": f"#/$defs/{count}"}}, "required": ["a"], "$defs": definitions}


def schemas() -> Iterator[tuple[str, Any]]:
    yield "a file of 3 MB", {"description": "x" * 3_000_000}
    yield "the densest JSON that fits", {"enum": [[0]] * 510_000}
    yield "10^12 branches", levels(12, lambda below: {"anyOf": [below] * 10})
    yield "2^40 combinations", {"allOf": [{"anyOf": [{"minLength": n}, {"maxLength": 50 + n}]} for n in range(40)]}
    yield "2^30 properties", levels(30, lambda below: {"properties": {"a": below, "b": below}, "required": ["a", "b"]})
    yield "9,000 lists deep", levels(9000, lambda below: {"items": below})
    yield "a oneOf of 20,000", {"oneOf": [{"const": n} for n in range(20_000)]}
    yield "2,000 tags", {"oneOf": [{"properties": {"k": {"const": n}, "x": {}}} for n in range(2000)]}
    yield "2,000 of 5,000 unique", {"items": {"enum": list(range(5000))}, "uniqueItems": True, "maxItems": 2000}
    yield "an odd even length", {"pattern": "^(aa)*$", "minLength": 90_001, "maxLength": 90_001}
    yield "three large steps", {"minimum": 1, "allOf": [{"multipleOf": n} for n in (9973, 9967, 9949)]}
    yield "no letter to cut at", {"properties": {"?" * n: {"enum": list("!?.-")} for n in range(30)}}
    values = {"enum": [f"value {n}" for n in range(5000)]}
    yield (
        "5 million values",
        {"properties": {str(n): {"$ref": "#/$defs/a"} for n in range(1000)}, "$defs": {"a": values}},
    )


def chain(count: int, body: str) -> str:
    """A grammar in which each rule is `body`, with the next rule in place of `@`."""
    rules = (f"r{n} ::= {body.replace('@', f'r{n + 1}')}" for n in range(count))
    return "\n".join(["root ::= r0", *rules, f'r{count} ::= "b"'])


def grammars() -> Iterator[tuple[str, str]]:
    yield "a file of 2 MB", "root ::= " + '"a" ' * 500_000
    yield "a million items", "root ::= " + "." * 1_000_000
    yield "a million groups deep", "root ::= " + "(" * 1_000_000
    yield "2^60 letters", chain(60, "@ @")
    yield "30,000 rules deep", chain(30_000, '"a"? @')
    yield "15,000 repeats deep", chain(15_000, '(@ | "abc")*')
    yield "9,000 recursive rules", chain(9000, '@ | "(" root ")"')
    yield "9,000 wide classes", "start: " + "/[^a]/i " * 9000


def cases(file: Path) -> Iterator[tuple[str, list[str]]]:
    for name, schema in schemas():
        file.write_text(json.dumps(schema, separators=(",", ":")))
        yield f"schema, {name}", ["--schema", str(file)]
    for name, grammar in grammars():
        file.write_text(grammar)
        yield f"grammar, {name}", ["--grammar", str(file)]
    yield "regex, 10^9 letters", ["--regex", "((a{1000}){1000}){1000}"]
    yield "regex, 30,000 Unicode classes", ["--regex", r"\pL" * 30_000]


def main() -> int:
    check = [str(ROOT / "target/release/trieage"), "check", "--model", str(ROOT / "tests/fixtures/tiny-qwen2")]
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        for name, options in cases(Path(folder) / "source"):
            with subprocess.Popen(check + options, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
                assert process.stderr
                message = process.stderr.read().decode().strip()
                _, status, usage = os.wait4(process.pid, 0)
            seconds, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
            is_refused = os.waitstatus_to_exitcode(status) == 1 and "limit" in message
            passed = is_refused and seconds < MOST_SECONDS and megabytes < MOST_MEGABYTES
            print(f"{name:40} {seconds:5.2f} s {megabytes:4.0f} MB  {'ok' if passed else 'FAILED: ' + message}")
            failures += not passed
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
