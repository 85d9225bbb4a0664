"""Streams a million tickets through the tiny model, and checks that memory stays flat and that progress shows.

python3 tests/million.py
"""

import csv
import json
import os
import pty
import re
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TICKETS = 1_000_000

# The check for repeated ids takes up to 10 MB, and then no more.
MOST_GROWTH_MB = 16

SCHEMA = {"type": "object", "properties": {"urgent": {"type": "boolean"}}, "required": ["urgent"]}
PROGRESS = r"[\d,]+ of [\d,]+ tickets, [\d,.]+ a second, \d+ \w+ left"


def command(folder: Path, *more: str) -> list[str]:
    model = ["--model", str(ROOT / "tests" / "fixtures" / "tiny-qwen2"), "--device", "cpu"]
    task = ["--schema", str(folder / "schema.json"), "--prompt", str(folder / "prompt.txt")]
    return [str(ROOT / "target" / "release" / "trieage"), "classify", *model, *task, *more]


def peak_mb(process: subprocess.Popen[bytes]) -> float:
    """The kernel's high-water mark of resident memory, read until the process ends."""
    peak = 0.0
    while process.poll() is None:
        found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        peak = int(found[1]) * 1024 / 1e6 if found else peak
        time.sleep(0.02)
    assert process.returncode == 0
    return peak


def from_a_table(folder: Path, count: int) -> float:
    tickets, answers, log = folder / f"{count}.csv", folder / f"{count}-answers.csv", folder / "log"
    with tickets.open("w") as file:
        file.write("id,text\n")
        file.writelines(f'{n:07},"Late, {n}"\n' for n in range(count))
    with log.open("w") as file:
        peak = peak_mb(subprocess.Popen(command(folder, str(tickets), "-o", str(answers)), stderr=file))
    with answers.open(encoding="utf-8-sig", newline="") as file:
        rows = zip(csv.DictReader(file), range(count), strict=True)
        assert all(row["id"] == f"{n:07}" and row["trieage_action"] == "accept" for row, n in rows)
    assert count < TICKETS or re.search(PROGRESS, log.read_text()), log.read_text()
    print(f"CSV to CSV: {peak:.1f} MB at most; {log.read_text().splitlines()[-1]}")
    return peak


def from_a_pipe(folder: Path, count: int) -> float:
    script = f"""printf '['; seq -f '{{"text": "Late, %.0f"}},' {count} | tr -d '\\n'; printf '"last"]'"""
    with subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE) as source, (folder / "out").open("w+") as out:
        peak = peak_mb(subprocess.Popen(command(folder, "-"), stdin=source.stdout, stdout=out))
        out.seek(0)
        assert all(json.loads(line)["id"] == n for line, n in zip(out, range(1, count + 2), strict=True))
    print(f"A JSON array of {count:,} on one line of a pipe, to JSON Lines: {peak:.1f} MB at most")
    return peak


def a_terminal_gets_a_bar(folder: Path) -> None:
    screen, terminal = pty.openpty()
    arguments = command(folder, str(folder / f"{TICKETS}.csv"), "-o", str(folder / "stopped.csv"))
    with subprocess.Popen(arguments, stderr=terminal, env={**os.environ, "TERM": "xterm"}) as process:
        os.close(terminal)
        shown = b""
        # Reading fails if the run ends first.
        while not re.search("░.*" + PROGRESS, shown.decode(errors="replace")):
            shown += os.read(screen, 4096)
        process.kill()


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "schema.json").write_text(json.dumps(SCHEMA))
        (folder / "prompt.txt").write_text("Is it urgent?")
        for stream in (from_a_table, from_a_pipe):
            few, many = stream(folder, TICKETS // 100), stream(folder, TICKETS)
            assert many - few < MOST_GROWTH_MB, f"memory grew from {few:.1f} to {many:.1f} MB"
        a_terminal_gets_a_bar(folder)
    print("ok: a million tickets in flat memory")


if __name__ == "__main__":
    main()
