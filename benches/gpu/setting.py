"""What the stages share: the sizes, the files, the binary and the time limit. Each file is made on first use."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers

from . import checkpoint, gguf_file
from .task import LABELS, PROMPT, SCHEMA, Task

Json = dict[str, Any]
Arguments = Sequence[str | Path]

# With Python's start and one peer's stage that began just in time, the check ends within 8 minutes.
CHECK_SECONDS = 420
COMMAND_SECONDS = 120


class Skipped(Exception):
    """Why a stage cannot run on this machine."""


@dataclass(frozen=True)
class Size:
    shape: dict[str, int]
    quantised_shape: dict[str, int]
    compared_tickets: int
    # Tickets that are timed one at a time, and in bulk.
    alone: int
    bulk: int
    # Tickets before and after the timed ones. In bulk, a multiple of the tickets that share passes.
    alone_margin: int
    bulk_margin: int
    peer_batches: tuple[int, ...]
    product_rows: tuple[int, ...]


FULL = Size(checkpoint.QWEN_0_5B, checkpoint.QWEN_7B, 32, 200, 8192, 16, 512, (128, 512), (1, 8, 40, 64, 2048))
TINY = Size(checkpoint.SMALL, checkpoint.SMALL_FOR_K_TYPES, 8, 32, 128, 1, 1, (4, 16), (1, 8, 40, 64, 512))


@dataclass
class Output:
    status: int
    lines: list[str]
    # When each line arrived, in seconds.
    arrivals: list[float]
    stderr: str

    def succeeded(self) -> "Output":
        if self.status != 0:
            errors = "".join(line for line in self.stderr.splitlines() if line.startswith("error: "))
            cause = "stopped at the time limit, or out of memory" if self.status == -signal.SIGKILL else errors
            raise RuntimeError(f"exit status {self.status}, {cause}\n{''.join(self.lines[-60:])}{self.stderr}")
        return self

    def answers(self) -> list[str]:
        return [json.loads(line)["raw"] for line in self.lines]


@dataclass
class Setting:
    binary: Path
    tokenizer: Path
    sanitizer: str
    folder: Path
    size: Size
    device: str
    torch_device: str
    deadline: float = field(default_factory=lambda: time.monotonic() + CHECK_SECONDS)
    # False once the profile has found an emulated device.
    keeps_time: bool = True

    def seconds_left(self) -> float:
        if (left := self.deadline - time.monotonic()) <= 0:
            raise TimeoutError(f"the check has used its {CHECK_SECONDS} s")
        return left

    @cached_property
    def task(self) -> Task:
        return Task(self.tokenizer)

    @cached_property
    def task_options(self) -> Arguments:
        (self.folder / "schema.json").write_text(json.dumps(SCHEMA))
        (self.folder / "prompt.txt").write_text(PROMPT)
        return ["--schema", "schema.json", "--prompt", "prompt.txt"]

    @cached_property
    def model(self) -> Path:
        return self.write_model("model", self.size.shape)

    @cached_property
    def small_model(self) -> Path:
        return self.write_model("small-model", checkpoint.SMALL)

    @cached_property
    def quantised_model(self) -> Path:
        settings = self.with_tokens(self.size.quantised_shape)
        # Spare rows keep the file's tensors aligned.
        settings["vocab_size"] += -settings["vocab_size"] % 16
        return gguf_file.write(self.folder / "quantised.gguf", settings, self.tokenizer)

    def write_model(self, name: str, shape: dict[str, int]) -> Path:
        return checkpoint.write(self.folder / name, self.with_tokens(shape), self.tokenizer)

    def with_tokens(self, shape: dict[str, int]) -> dict[str, int]:
        return {"vocab_size": self.task.tokenizer.get_vocab_size(), "eos_token_id": self.task.stop, **shape}

    def tickets_file(self, count: int) -> Path:
        """Their labels, which only `fit` reads, stride through the 48 answers, so that a few vary in every field."""
        path = self.folder / f"tickets-{count}.jsonl"
        numbered = enumerate(self.task.tickets(count))
        rows = ({"text": text, "label": LABELS[13 * n % len(LABELS)]} for n, text in numbered)
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    @cached_property
    def reference(self) -> Any:
        """The model in transformers at its most exact."""
        return self.load(torch.float32, "eager")

    @cached_property
    def peer(self) -> Any:
        """The model in transformers as it is run for speed."""
        return self.load(torch.bfloat16, "sdpa")

    def load(self, dtype: torch.dtype, attention: str) -> Any:
        library: Any = transformers
        library.logging.disable_progress_bar()
        model = library.AutoModelForCausalLM.from_pretrained(self.model, dtype=dtype, attn_implementation=attention)
        return model.to(self.torch_device).eval()

    def trieage(self, *arguments: str | Path, under: Arguments = ()) -> Output:
        """Runs the binary on the device, and ends it if it hangs."""
        command = [*under, self.binary, *arguments, "--device", self.device]
        environment = {name: value for name, value in os.environ.items() if name != "TRIEAGE_MODEL"}
        seconds = min(COMMAND_SECONDS, self.seconds_left())
        with tempfile.TemporaryFile("w+", errors="replace") as stderr:
            # In a group of its own, so that a sanitizer's child ends with it.
            process = subprocess.Popen(
                command, cwd=self.folder, env=environment, stdout=subprocess.PIPE, stderr=stderr, start_new_session=True
            )

            def stop() -> None:
                if process.returncode is None:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)

            watchdog = threading.Timer(seconds, stop)
            watchdog.start()
            try:
                stamped = [(line, time.perf_counter()) for line in process.stdout or ()]
                status = process.wait()
            finally:
                watchdog.cancel()
                stop()
            stderr.seek(0)
            lines = [line.decode(errors="replace") for line, _ in stamped]
            return Output(status, lines, [at for _, at in stamped], stderr.read())

    def classify(self, model: Path, tickets: int, *options: str | Path) -> Output:
        output = self.trieage("classify", self.tickets_file(tickets), "--model", model, *options).succeeded()
        if len(output.lines) != tickets:
            raise RuntimeError(f"classify gave {len(output.lines)} results for {tickets} tickets")
        return output
