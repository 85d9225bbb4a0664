"""llama.cpp, driven by peer_llama.py's own functions in this process, so that it too is loaded once."""

import itertools
import json
import math
import time
from collections.abc import Sequence
from pathlib import Path

import llama_cpp  # type: ignore[import-not-found, unused-ignore]
import numpy
import peer_llama  # type: ignore[import-not-found, unused-ignore]

from .ours import About
from .race import Run

VERSION = f"llama-cpp-python {llama_cpp.__version__}"


class Peer:
    """One sequence, with no mask."""

    def __init__(self, gguf: Path, threads: int, room: int, slots: int = 1) -> None:
        self.engine = peer_llama.Peer(str(gguf), slots, threads, room)

    def close(self) -> None:
        model = llama_cpp.llama_get_model(self.engine.context)
        llama_cpp.llama_batch_free(self.engine.batch)
        llama_cpp.llama_free(self.engine.context)
        llama_cpp.llama_model_free(model)

    def encode(self, text: str) -> tuple[int, ...]:
        return tuple(self.engine.encode(text))

    def next_token(self, position: int, tokens: Sequence[int]) -> int:
        (row,) = self.engine.run([(0, position, tokens)])
        logits = llama_cpp.llama_get_logits_ith(self.engine.context, row)
        return int(numpy.ctypeslib.as_array(logits, (llama_cpp.llama_vocab_n_tokens(self.engine.vocab),)).argmax())

    def prefill(self, prompt: Sequence[int]) -> Run:
        llama_cpp.llama_memory_seq_rm(self.engine.memory, 0, -1, -1)
        start = time.perf_counter()
        token = self.next_token(0, prompt)
        return Run(time.perf_counter() - start, [token])

    def decode(self, prompt: Sequence[int], steps: int) -> Run:
        """The prompt's pass is not timed."""
        tokens = [int(token) for token in self.prefill(prompt).outputs]
        start = time.perf_counter()
        for step in range(steps):
            tokens.append(self.next_token(len(prompt) + step, tokens[-1:]))
        return Run(time.perf_counter() - start, tokens)


class PeerClassifier(Peer):
    """Set up as peer_llama.py sets itself up: the instructions computed once, and a table of allowed tokens."""

    def __init__(self, gguf: Path, threads: int, task: About, slots: int, ticket_tokens: int) -> None:
        super().__init__(gguf, threads, task.prefix_tokens + slots * (ticket_tokens + 64), slots)
        self.slots = slots
        fields = {name: field["enum"] for name, field in task.schema["properties"].items()}
        objects = (dict(zip(fields, values, strict=True)) for values in itertools.product(*fields.values()))
        self.answers = {self.encode(text): text for text in (json.dumps(o, separators=(",", ":")) for o in objects)}
        self.allowed: dict[tuple[int, ...], set[int]] = {}
        for path in self.answers:
            for depth, token in enumerate(path):
                self.allowed.setdefault(path[:depth], set()).add(token)
        self.prefix = self.encode(f"<|im_start|>system\n{task.prompt}<|im_end|>\n<|im_start|>user\n")
        self.engine.run([(0, 0, self.prefix)])

    def classify(self, texts: Sequence[str]) -> Run:
        # Groups of even size, since a small last one would cost as many passes as a full one.
        size = math.ceil(len(texts) / math.ceil(len(texts) / self.slots))
        answers, start = [], time.perf_counter()
        for first in range(0, len(texts), size):
            group = texts[first : first + size]
            answers += peer_llama.classify(self.engine, len(self.prefix), group, self.answers, self.allowed)
        return Run(time.perf_counter() - start, answers)
