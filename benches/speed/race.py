"""Interleaves timed runs, so that whatever slows the machine for a while slows every entrant."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

# Lets the last entrant's threads stop spinning.
PAUSE_SECONDS = 0.05

Input = TypeVar("Input")


@dataclass
class Run:
    seconds: float
    # Answers' texts, or token ids.
    outputs: Sequence[str | int]
    # The least that the machine's limits allow for this work.
    least_seconds: float | None = None


def race(
    entrants: Mapping[str, Callable[[Input], Run]], warm_up: Input, rounds: Sequence[Input]
) -> dict[str, list[Run]]:
    """Gives each round's input to every entrant, in an order that is reversed each round."""
    for entrant in entrants.values():
        entrant(warm_up)
    runs: dict[str, list[Run]] = {name: [] for name in entrants}
    order = list(entrants)
    for given in rounds:
        for name in order:
            time.sleep(PAUSE_SECONDS)
            runs[name].append(entrants[name](given))
        order.reverse()
    return runs
