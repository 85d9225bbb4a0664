"""trieage, through its library (the driver is benches/library.rs) and through its command line."""

import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from .files import output_of
from .race import Run

BYTES_A_WEIGHT = 2

# The modes whose rows are known from outside, and which do the peer's job: one valid answer for each ticket.
COMPARABLE_MODES = ("stepwise", "greedy", "fitted")


@dataclass
class About:
    """The driver's first line."""

    processor: str
    isa: str
    modes: list[str]
    schema: dict[str, Any]
    prompt: str
    prefix_tokens: int
    # What the chat template adds after a ticket.
    template_tokens: int
    layers: int
    layer_weights: int
    head_weights: int
    attention_width: int


@dataclass
class Limits:
    bytes_a_second: float
    flops: float


def answer_text(result: dict[str, Any], mode: str) -> str:
    if result["finish_reason"] == "error" or (result["output"] is None and mode != "free"):
        raise RuntimeError(f"a ticket got no answer from {mode}: {result.get('message')}")
    return str(result["raw"])


class Library:
    measured: ClassVar[dict[str, Limits]] = {}

    def __init__(self, driver: Path, arguments: Sequence[str]) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen([driver, *arguments], stdin=pipe, stdout=pipe, encoding="utf-8")
        self.about = About(**self.reply())
        self.fitted_depth = self.about.layers

    def close(self) -> None:
        self.process.communicate()

    def reply(self) -> Any:
        assert self.process.stdout
        if not (line := self.process.stdout.readline()):
            raise RuntimeError(f"the driver ended with status {self.process.wait()}; its reason is above")
        return json.loads(line)

    def ask(self, job: str, **details: object) -> Any:
        print(json.dumps({"job": job, **details}), file=self.process.stdin, flush=True)
        reply = self.reply()
        if isinstance(reply, dict) and "error" in reply:
            raise RuntimeError(f"{job}: {reply['error']}")
        return reply

    def limits(self) -> Limits:
        """Measured once for each instruction set."""
        if self.about.isa not in self.measured:
            self.measured[self.about.isa] = Limits(**self.ask("limits"))
        return self.measured[self.about.isa]

    def least_seconds(self, spans: Sequence[tuple[int, int]], passes: int, layers: int, head_reads: int = 0) -> float:
        """The longer of reading and multiplying, for (first position, rows) spans through `layers` whole layers."""
        about, limits = self.about, self.limits()
        pairs = sum(rows * (first + rows / 2) for first, rows in spans)
        layer_flops = 2 * about.layer_weights * sum(rows for _, rows in spans) + 4 * about.attention_width * pairs
        # Only the rows that are read need the model's last layer.
        flops = min(layers, about.layers - 1) * layer_flops + 2 * about.head_weights * head_reads
        weights = passes * layers * about.layer_weights + head_reads * about.head_weights
        return max(flops / limits.flops, BYTES_A_WEIGHT * weights / limits.bytes_a_second)

    def fit(self) -> float:
        reply = self.ask("fit")
        self.fitted_depth = reply["depth"]
        return float(reply["seconds"])

    def classify(self, texts: Sequence[str], mode: str, alone: bool) -> Run:
        reply = self.ask("classify", texts=texts, decode=mode, alone=alone)
        answers = reply["answers"]
        run = Run(reply["seconds"], [answer_text(answer["result"], mode) for answer in answers])
        if mode in COMPARABLE_MODES:
            spans = [(self.about.prefix_tokens, answer["rows"]) for answer in answers]
            passes = [answer["passes"] for answer in answers]
            layers = self.fitted_depth if mode == "fitted" else self.about.layers
            run.least_seconds = self.least_seconds(spans, sum(passes) if alone else min(passes), layers)
        return run

    def prefill(self, prompt: Sequence[int]) -> Run:
        reply = self.ask("write", prompt=prompt, tokens=1)
        return Run(reply["passes"][0], reply["tokens"], self.least_seconds([(0, len(prompt))], 1, self.about.layers, 1))

    def decode(self, prompt: Sequence[int], steps: int) -> Run:
        """The prompt's pass is not timed."""
        reply = self.ask("write", prompt=prompt, tokens=1 + steps)
        least = self.least_seconds([(len(prompt), steps)], steps, self.about.layers, steps)
        return Run(sum(reply["passes"][1:]), reply["tokens"], least)


@dataclass(kw_only=True)
class Process(Run):
    first_answer: float
    peak_bytes: int


@dataclass
class Command:
    binary: Path
    arguments: Sequence[str]
    scratch: Path

    def classify(self, texts: Sequence[str], mode: str) -> Process:
        """One whole process, from its start to its end."""
        tickets = self.scratch / "tickets.jsonl"
        tickets.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        command: list[str | Path] = [self.binary, "classify", tickets, "--device", "cpu", "--decode", mode]
        seen = json.loads(output_of(sys.executable, Path(__file__).with_name("watch.py"), *command, *self.arguments))
        answers = [answer_text(json.loads(line), mode) for line in seen["text"].split("\n") if line]
        if len(answers) != len(texts):
            raise RuntimeError(f"{len(texts)} tickets got {len(answers)} results")
        return Process(seen["seconds"], answers, first_answer=seen["first_line"], peak_bytes=seen["peak_bytes"])
