"""CUDA graphs and events, with what stands in for them on the CPU. A rehearsal runs every line outside this file."""

import itertools
import time
from collections.abc import Callable
from typing import Any

import torch

Work = Callable[[], object]
cuda: Any = torch.cuda


def replayed(work: Work, device: str) -> Work:
    """`work` as a CUDA graph. It first runs once as it is, because nothing may be initialised during a capture."""
    if device == "cpu":
        work()
        return work
    side = cuda.Stream()
    side.wait_stream(cuda.current_stream())
    with cuda.stream(side):
        work()
    cuda.synchronize()
    graph = cuda.CUDAGraph()
    with cuda.graph(graph, stream=side):
        work()
    replay: Work = graph.replay
    return replay


def lap_timer(calls: list[Work], device: str) -> Callable[[], list[float]]:
    """Runs `calls` in turn and gives each one's microseconds, as `trieage profile` does: from events in one graph."""
    if device == "cpu":
        marks: list[Any] = [HostEvent() for _ in range(len(calls) + 1)]
    else:
        marks = [cuda.Event(enable_timing=True, external=True) for _ in range(len(calls) + 1)]

    def marked() -> None:
        marks[0].record()
        for call, mark in zip(calls, marks[1:], strict=True):
            call()
            mark.record()

    run = replayed(marked, device)

    def laps() -> list[float]:
        run()
        torch.get_device_module(device).synchronize()
        return [1e3 * start.elapsed_time(end) for start, end in itertools.pairwise(marks)]

    return laps


class HostEvent:
    milliseconds = 0.0

    def record(self) -> None:
        self.milliseconds = 1e3 * time.perf_counter()

    def elapsed_time(self, end: "HostEvent") -> float:
        return end.milliseconds - self.milliseconds
