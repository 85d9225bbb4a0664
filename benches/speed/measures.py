"""The kinds of measurement. Each yields rows."""

import json
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial

from .bench import BUILT_IN, Bench, Setup
from .files import output_of
from .inputs import with_products
from .ours import COMPARABLE_MODES
from .race import Run, race
from .results import Row, Target, agreement

Rows = Iterator[Row]

# The new prompt tokens of a usual ticket, with the chat template's.
SHORT = 24
MEGABYTE = 1e6


def milliseconds_each(run: Run) -> float:
    return 1e3 * run.seconds / len(run.outputs)


def classify(
    bench: Bench,
    name: str,
    setup: Setup = BUILT_IN,
    *,
    count: int,
    rounds: int = 2,
    tokens: int = SHORT,
    alone: bool = False,
    slots: tuple[int, ...] = (8, 16, 32, 64),
    modes: Mapping[str, Target | None] | None = None,
    command_too: bool = False,
) -> Rows:
    """Time a ticket, in each mode beside the peer's greedy decoding. With no `slots` to try, there is no peer."""
    library, tickets, tokens = bench.library(setup), bench.tickets(setup), bench.size(tokens, 2 * SHORT)
    modes = modes or {"greedy": None}
    known = [mode for mode in modes if mode in library.about.modes]
    if "fitted" in known:
        library.fit()
    peer = bench.peer_classifier(setup, tokens, (1,) if alone else slots) if slots else None
    entrants: dict[str, Callable[[list[str]], Run]] = {"peer": peer.classify} if peer else {}
    for mode in known:
        entrants[mode] = partial(library.classify, mode=mode, alone=alone)
        if command_too:
            entrants[f"{mode} command"] = partial(bench.command(setup).classify, mode=mode)
    inputs = [tickets.tickets(bench.size(count, 2), tokens) for _ in bench.rounds(rounds)]
    runs = race(entrants, tickets.tickets(1, SHORT), inputs)

    for mode, target in modes.items():
        title = f"{name}, `{mode}`"
        if mode not in known:
            yield Row(title)
            continue
        theirs = runs["peer"] if peer and mode in COMPARABLE_MODES else []
        row = Row.of_runs(title, " ms", milliseconds_each, runs[mode], theirs)
        row.target, row.peer_slots = target, min(peer.slots, len(inputs[0])) if peer and theirs else None
        # A fitted head answers differently by design.
        row.agreement = agreement(runs[mode], theirs, "peer") if theirs and mode != "fitted" else None
        yield row
        if command_too:
            processes = runs[f"{mode} command"]
            row = Row.of_runs(f"{title}, CLI with its loading", " ms", milliseconds_each, processes, [])
            row.agreement = agreement(processes, runs[mode], "library")
            yield row


def prefill(bench: Bench, name: str, setup: Setup = BUILT_IN, *, rounds: int, target: Target | None = None) -> Rows:
    tokens = bench.size(512, SHORT)
    library, peer = bench.library(setup), bench.peer(setup, room=tokens)
    texts = bench.tickets(setup).texts(1 + len(bench.rounds(rounds)), tokens)
    warm_up, *prompts = map(peer.encode, texts)
    runs = race({"ours": library.prefill, "peer": peer.prefill}, warm_up, prompts)
    row = Row.of_runs(name, " tokens/s", lambda run: tokens / run.seconds, runs["ours"], runs["peer"])
    row.target, row.agreement = target, agreement(runs["ours"], runs["peer"], "peer")
    yield row


def decode(bench: Bench, name: str, setup: Setup = BUILT_IN, *, rounds: int, target: Target | None = None) -> Rows:
    steps = bench.size(32, 4)
    library, peer = bench.library(setup), bench.peer(setup, room=256)
    texts = bench.tickets(setup).tickets(1 + len(bench.rounds(rounds)), SHORT)
    warm_up, *prompts = (peer.encode(f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n") for text in texts)
    entrants = {"ours": partial(library.decode, steps=steps), "peer": partial(peer.decode, steps=steps)}
    runs = race(entrants, warm_up, prompts)
    row = Row.of_runs(name, " tokens/s", lambda run: steps / run.seconds, runs["ours"], runs["peer"])
    row.target, row.agreement = target, agreement(runs["ours"], runs["peer"], "peer", chained=True)
    yield row


def start(bench: Bench, name: str, target: Target) -> Rows:
    command, tickets = bench.command(), bench.tickets()
    for mode in "greedy", "fitted":
        row = Row(f"{name}, `{mode}`", " s", target=target)
        if mode in bench.library().about.modes:
            command.classify(tickets.tickets(1, SHORT), mode)  # leaves the files and the head cached
            row.ours = [command.classify(tickets.tickets(1, SHORT), mode).first_answer for _ in bench.rounds(5)]
        yield row


def memory(bench: Bench, name: str, target: Target) -> Rows:
    process = bench.command().classify(bench.tickets().tickets(bench.size(256, 2), SHORT), "greedy")
    yield Row(name, " MB", [(process.peak_bytes - bench.files.weight_bytes(BUILT_IN.model)) / MEGABYTE], target)


def trie(bench: Bench, name: str, seconds: Target, megabytes: Target) -> Rows:
    builds = []
    for _ in bench.rounds(5):
        # A new process each time has no cache warm and no memory to reuse.
        with closing(bench.new_library()) as library:
            builds.append(library.ask("trie", schema=with_products(library.about.schema, 10_000)))
    if (answers := builds[0]["answers"]) != 4 * 3 * 10_000:
        raise RuntimeError(f"the trie has {answers} answers, expected 120,000")
    yield Row(f"{name}, time", " s", [build["seconds"] for build in builds], seconds)
    yield Row(f"{name}, memory", " MB", [build["bytes"] / MEGABYTE for build in builds], megabytes)


def fit(bench: Bench, name: str, target: Target) -> Rows:
    yield Row(name, " s", [bench.library().fit() for _ in bench.rounds(3)], target)


def mask_cost(bench: Bench, name: str, target: Target) -> Rows:
    repeats, threads = str(bench.size(40, 1)), str(bench.threads)
    options = ["--shape", "qwen2.5-0.5b", "--device", "cpu", "--threads", threads, "--repeats", repeats, "--json"]
    yield Row(
        name, "x", [json.loads(output_of(bench.files.binary, "profile", *options))["fused_over_unmasked"]], target
    )


def experiment(bench: Bench, name: str, target: Target) -> Rows:
    """The whole process, with no head cached."""
    setup = Setup(model="135m") if bench.quick else BUILT_IN
    shutil.rmtree(bench.scratch / "heads", ignore_errors=True)
    command = ["experiment", "--device", "cpu", "--out", str(bench.scratch / "run"), *bench.arguments(setup)]
    started = time.perf_counter()
    output_of(bench.files.binary, *command)
    yield Row(name, " s", [time.perf_counter() - started], target)


def growth(bench: Bench, setup: Setup, files: Mapping[str, Sequence[str]]) -> Rows:
    """Time and memory of the command on a smaller and a larger file, and how each grows from the one to the other."""
    processes = []
    for name, texts in files.items():
        processes.append(process := bench.command(setup).classify(texts, "greedy"))
        yield Row(f"{name}, time a ticket", " ms", [milliseconds_each(process)])
        yield Row(f"{name}, peak memory", " MB", [process.peak_bytes / MEGABYTE])
    (small, large), level = processes, Target(1.1)
    yield Row(
        "The larger over the smaller, time a ticket", "x", [milliseconds_each(large) / milliseconds_each(small)], level
    )
    yield Row("The larger over the smaller, peak memory", "x", [large.peak_bytes / small.peak_bytes], level)
