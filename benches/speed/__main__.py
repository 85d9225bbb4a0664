"""Runs the cases in order. Standard output gets a Markdown table, row by row, and `--out` gets the same as JSON."""

import argparse
import os
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

from . import peer
from .bench import Bench
from .cases import CASES
from .files import ROOT, Files
from .results import Report, Row


def selects(selector: str, case: str) -> bool:
    return f"{case}/".startswith(f"{selector}/")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("benches/run", description=__doc__, epilog=f"cases: {', '.join(CASES)}")
    parser.add_argument("--only", type=lambda names: names.split(","), metavar="GROUP[/CASE],…", help="default: all")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, which show only that the cases run")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="for both engines")
    parser.add_argument("--seed", type=int, default=1, help="of the tickets")
    parser.add_argument("--files", type=Path, default=ROOT / ".tools" / "bench", help="where converted models are kept")
    parser.add_argument("--out", type=Path, default=ROOT / "runs" / time.strftime("speed-%Y%m%d-%H%M%S.json"))
    options = parser.parse_args()
    for selector in options.only or ():
        if not any(selects(selector, case) for case in CASES):
            parser.error(f"no group or case is named {selector!r}; choose from {', '.join(CASES)}")
    return options


def main() -> int:
    options = parse()
    chosen = [case for case in CASES if any(selects(selector, case) for selector in options.only or [case])]
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Files(options.files), Path(scratch), options.threads, options.seed, options.quick)
        with bench.case("limits"):
            library = bench.library()
            limits = library.limits()
        machine = {"processor": library.about.processor, "isa": library.about.isa, "threads": options.threads}
        settings = {"peer": peer.VERSION, "seed": options.seed, "quick": options.quick}
        report = Report(options.out, machine | asdict(limits) | settings)
        for case in chosen:
            started = time.monotonic()
            try:
                with bench.case(case):
                    for row in CASES[case](bench):
                        report.add(case, row)
            except Exception as error:  # noqa: BLE001 - whatever stops one case, the rest still run
                report.add(case, Row(case, error=f"{type(error).__name__}: {error}"))
            print(f"[{case} took {time.monotonic() - started:.0f} s]", file=sys.stderr)
    print(f"The figures are in {options.out}.", file=sys.stderr)
    return 1 if report.failed else 0


if __name__ == "__main__":
    sys.exit(main())
