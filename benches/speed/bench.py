"""What a case works with: the engines, its tickets and its sizes. What a case opens is closed when it ends."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .files import Files
from .inputs import Tickets
from .ours import Command, Library
from .peer import Peer, PeerClassifier


@dataclass(frozen=True)
class Setup:
    model: str = "360m"
    task: str = "tickets"
    isa: str | None = None


BUILT_IN = Setup()


class Bench:
    def __init__(self, files: Files, scratch: Path, threads: int, seed: int, quick: bool) -> None:
        self.files, self.scratch, self.threads, self.seed, self.quick = files, scratch, threads, seed, quick
        self.best_slots: dict[tuple[object, ...], int] = {}
        # The user's own fitted heads are neither read nor added to.
        os.environ["TRIEAGE_CACHE"] = str(scratch)

    @contextmanager
    def case(self, name: str) -> Iterator[None]:
        self.name = name
        self.libraries: dict[Setup, Library] = {}
        self.source: Tickets | None = None
        with ExitStack() as self.opened:
            yield

    def size(self, full: int, quick: int) -> int:
        return min(full, quick) if self.quick else full

    def rounds(self, full: int) -> range:
        return range(self.size(full, 1))

    def arguments(self, setup: Setup) -> list[str]:
        isa = ["--isa", setup.isa] if setup.isa else []
        return ["--model", self.files.name(setup.model), "--task", setup.task, "--threads", str(self.threads), *isa]

    def new_library(self, setup: Setup = BUILT_IN) -> Library:
        return Library(self.files.driver, self.arguments(setup))

    def library(self, setup: Setup = BUILT_IN) -> Library:
        if setup not in self.libraries:
            self.libraries[setup] = self.opened.enter_context(closing(self.new_library(setup)))
        return self.libraries[setup]

    def command(self, setup: Setup = BUILT_IN) -> Command:
        return Command(self.files.binary, self.arguments(setup), self.scratch)

    def tickets(self, setup: Setup = BUILT_IN) -> Tickets:
        """Seeded by the case's name, so that its tickets do not depend on which other cases run."""
        self.source = self.source or Tickets(self.library(setup), f"{self.seed} {self.name}")
        return self.source

    def task(self, schema: dict[str, Any], prompt: str | None) -> Setup:
        path = self.scratch / f"{self.name.replace('/', '-')}.json"
        path.write_text(json.dumps({"version": 1, "schema": schema, "prompt": prompt}))
        return Setup(task=str(path))

    def peer(self, setup: Setup, room: int) -> Peer:
        return self.opened.enter_context(closing(Peer(self.files.gguf(setup.model), self.threads, room)))

    def peer_classifier(self, setup: Setup, tokens: int, candidates: tuple[int, ...]) -> PeerClassifier:
        """The peer at the slot count that is fastest on a sample, which is tried once for each kind of work."""
        gguf, task = self.files.gguf(setup.model), self.library(setup).about
        candidates = (1, 2)[: len(candidates)] if self.quick else candidates
        key = (setup.model, setup.task, tokens, candidates)
        tried = (self.best_slots[key],) if key in self.best_slots else candidates
        peers = [PeerClassifier(gguf, self.threads, task, slots, tokens) for slots in tried]
        for peer in peers:
            self.opened.callback(peer.close)
        if len(peers) == 1:
            return peers[0]
        sample = Tickets(self.library(setup), f"{self.seed} slots").tickets(max(tried), tokens)

        def trial(peer: PeerClassifier) -> float:
            peer.classify(["warm-up"])
            milliseconds = 1e3 * peer.classify(sample).seconds / len(sample)
            print(f"[the peer at a slot count of {peer.slots}: {milliseconds:.1f} ms a ticket]", file=sys.stderr)
            return milliseconds

        best = min(peers, key=trial)
        self.best_slots[key] = best.slots
        return best
