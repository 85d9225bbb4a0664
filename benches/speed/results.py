"""A row of results, and the report that prints and saves each as it comes."""

import json
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from .race import Run

# The engines round differently, so a near tie may fall either way.
PEER_FLOOR = 0.8

COLUMNS = ("Case", "trieage", "llama.cpp", "Ratio", "Must reach / aim", "Of the limit", "Same answers")


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}".rstrip(".")


def spread(samples: Sequence[float], unit: str) -> str:
    """The median, and the range if there are several."""
    if not samples:
        return ""
    extremes = f" ({figure(min(samples))}–{figure(max(samples))})" if len(samples) > 1 else ""
    return f"{figure(statistics.median(samples))}{unit}{extremes}"


@dataclass(frozen=True)
class Target:
    """A floor for a row's ratio to the peer, or a ceiling for its own figure where it has no peer."""

    must: float
    aim: float | None = None


@dataclass
class Agreement:
    against: str
    same: int
    compared: int
    # How many different outputs there were: agreeing on one constant answer shows little.
    distinct: int
    holds: bool


def agreement(ours: Iterable[Run], theirs: Iterable[Run], against: str, chained: bool = False) -> Agreement:
    """With `chained`, each output depends on those before it, so a run is compared up to its first difference."""
    pairs = []
    for one, other in zip(ours, theirs, strict=True):
        for pair in zip(one.outputs, other.outputs, strict=True):
            pairs.append(pair)
            if chained and pair[0] != pair[1]:
                break
    same = sum(one == other for one, other in pairs)
    # A sample of a few tickets may have one near tie, but must have something in common.
    fewest = max(1, min(PEER_FLOOR * len(pairs), len(pairs) - 1)) if against == "peer" else len(pairs)
    return Agreement(against, same, len(pairs), len({one for one, _ in pairs}), same >= fewest)


@dataclass
class Row:
    """Each list has one figure for each round. A row with no figures and no error was not run."""

    name: str
    unit: str = ""
    ours: list[float] = field(default_factory=list)
    target: Target | None = None
    peer: list[float] = field(default_factory=list)
    peer_slots: int | None = None
    ratios: list[float] = field(default_factory=list)
    shares_of_limit: list[float] = field(default_factory=list)
    agreement: Agreement | None = None
    error: str | None = None

    @staticmethod
    def of_runs(name: str, unit: str, value: Callable[[Run], float], ours: list[Run], peer: list[Run]) -> "Row":
        row = Row(name, unit, [value(run) for run in ours], peer=[value(run) for run in peer])
        row.ratios = [theirs.seconds / own.seconds for own, theirs in zip(ours, peer, strict=bool(peer))]
        row.shares_of_limit = [run.least_seconds / run.seconds for run in ours if run.least_seconds]
        return row

    def verdict(self) -> str | None:
        if not self.target or not self.ours:
            return None
        median = statistics.median(self.ratios or self.ours)

        def reaches(bound: float | None) -> bool:
            return bound is not None and (median >= bound if self.ratios else median <= bound)

        return "aim met" if reaches(self.target.aim) else "met" if reaches(self.target.must) else "**missed**"

    def cells(self) -> list[str]:
        if not self.ours:
            cause = " ".join((self.error or "").replace("|", "\\|").split())
            return [self.name, f"**failed**: {cause}" if self.error else "not run", *[""] * (len(COLUMNS) - 2)]
        slots = f", {self.peer_slots} slots" if self.peer_slots and self.peer_slots > 1 else ""
        target = same = ""
        if self.target:
            bounds = " / ".join(f"{bound:g}" for bound in (self.target.must, self.target.aim) if bound is not None)
            target = f"{bounds}{'x' if self.ratios else self.unit}: {self.verdict()}"
        if agreed := self.agreement:
            same = f"{agreed.same / agreed.compared:.0%} of {agreed.compared}"
            same += "" if agreed.against == "peer" else f", as the {agreed.against}"
            same += "" if agreed.holds else ": **failed**"
        share = f"{statistics.median(self.shares_of_limit):.0%}" if self.shares_of_limit else ""
        peer = spread(self.peer, self.unit) + slots
        return [self.name, spread(self.ours, self.unit), peer, spread(self.ratios, "x"), target, share, same]


def print_line(cells: Iterable[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


class Report:
    def __init__(self, path: Path, setup: dict[str, Any]) -> None:
        self.path, self.setup, self.failed = path, setup, False
        self.rows: list[dict[str, Any]] = []
        path.parent.mkdir(parents=True, exist_ok=True)
        print(
            f"{setup['processor']}, {setup['threads']} threads, `{setup['isa']}`, against {setup['peer']}. Limits: "
            f"{setup['bytes_a_second'] / 1e9:.1f} GB/s read from memory, and {setup['flops'] / 1e9:,.0f} GFLOP/s, "
            "the best rate of trieage's own matrix product."
        )
        print("**Quick run: the sizes are not those named, and the figures mean nothing.**\n" if setup["quick"] else "")
        print_line(COLUMNS)
        print_line("---" for _ in COLUMNS)

    def add(self, case: str, row: Row) -> None:
        print_line(row.cells())
        self.failed |= row.error is not None or (row.agreement is not None and not row.agreement.holds)
        verdict = row.verdict()
        self.rows.append({"case": case, **asdict(row), "verdict": verdict and verdict.strip("*")})
        self.path.write_text(json.dumps({"setup": self.setup, "rows": self.rows}, indent=1) + "\n")
