"""The speed targets, beside what the stages measured."""

from collections.abc import Callable
from typing import NamedTuple

from .setting import Json

CARDS = ("RTX 3090", "H100")
FEW_ROWS = 64
Stages = dict[str, Json]


class Measure(NamedTuple):
    name: str
    # For each of CARDS.
    targets: tuple[float, float | None]
    is_ceiling: bool
    # Raises KeyError where a stage failed or its device keeps no time.
    read: Callable[[Stages], float]


def over_cublas(stages: Stages, wanted: Callable[[int], bool]) -> float:
    """The rate of a layer's four products together, at the worst of the wanted numbers of rows."""

    def layer_us(stage: str) -> dict[int, float]:
        totals: dict[int, float] = {}
        for product in stages[stage]["products"]:
            totals[product["rows"]] = totals.get(product["rows"], 0.0) + product["p50_us"]
        return totals

    ours, theirs = layer_us("profile"), layer_us("cublas")
    return min(theirs[rows] / ours[rows] for rows in theirs if wanted(rows))


MEASURES = [
    Measure("one ticket, greedy (ms)", (5, 3), True, lambda s: s["greedy"]["alone_ms"]),
    Measure("one ticket, fitted (ms)", (2.5, 1.3), True, lambda s: s["fitted"]["alone_ms"]),
    Measure("one ticket, 7B at Q4_K_M (ms)", (50, None), True, lambda s: s["quantised"]["alone_ms"]),
    Measure("bulk, greedy (tickets/s)", (1500, 6000), False, lambda s: s["greedy"]["bulk_tickets_per_s"]),
    Measure("one unmasked step (ms)", (1.5, 0.9), True, lambda s: s["profile"]["step"]["unmasked"]["p50_us"] / 1e3),
    Measure("fused step over unmasked", (0.80, 0.92), True, lambda s: s["profile"]["fused_over_unmasked"]),
    Measure(
        "products over cuBLAS, up to 64 rows", (1.0, 0.9), False, lambda s: over_cublas(s, lambda n: n <= FEW_ROWS)
    ),
    Measure("products over cuBLAS, a full pass", (0.85, 0.55), False, lambda s: over_cublas(s, lambda n: n > FEW_ROWS)),
    Measure(
        "times as fast as transformers, alone",
        (5, 5),
        False,
        lambda s: s["transformers"]["alone_ms"] / s["greedy"]["alone_ms"],
    ),
    Measure(
        "times as fast as transformers, in bulk",
        (2, 2),
        False,
        lambda s: s["greedy"]["bulk_tickets_per_s"] / s["transformers"]["bulk_tickets_per_s"],
    ),
]


def rows(stages: Stages, has_targets: bool) -> list[Json]:
    passed = {name: stage for name, stage in stages.items() if stage["status"] == "passed"}
    device = passed.get("profile", {}).get("device", {"keeps_time": True, "name": ""})
    card = next((card for card in CARDS if has_targets and card in device["name"]), None)
    found = []
    for measure in MEASURES:
        try:
            measured = measure.read(passed) if device["keeps_time"] else None
        except KeyError:
            measured = None
        target, met = measure.targets[CARDS.index(card)] if card else None, None
        if measured is not None and target is not None:
            met = measured <= target if measure.is_ceiling else measured >= target
        bound = "at most" if measure.is_ceiling else "at least"
        found.append({"measure": measure.name, "measured": measured, "bound": bound, "target": target, "met": met})
    return found


def text(table: list[Json]) -> str:
    def line(row: Json) -> str:
        measured = "not measured" if row["measured"] is None else f"{row['measured']:,.2f}"
        target = "no target" if row["target"] is None else f"target: {row['bound']} {row['target']:,}"
        verdict = {None: "", True: "met", False: "MISSED"}[row["met"]]
        return f"{row['measure']:40}{measured:>12}   {target:24}{verdict}".rstrip()

    return "\n".join(map(line, table))
