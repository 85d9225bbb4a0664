"""Quantised GGUF files: speed and closeness to f32 beside llama.cpp on the same file, and the 7B's shape."""

import json
import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import llama_cpp  # type: ignore[import-not-found, unused-ignore]
import numpy

from .bench import BUILT_IN, Bench, Setup
from .files import ROOT, output_of
from .measures import MEGABYTE, SHORT, Rows, classify, decode, milliseconds_each
from .race import race
from .results import Row, Target


def quantised(bench: Bench, model: str, recipe: str) -> Setup:
    path = bench.files.kept / f"{model}.{recipe}.gguf"
    if not path.exists():
        if not shutil.which("llama-quantize"):
            raise RuntimeError("llama-quantize is not on the PATH; conda-forge's llama.cpp has it")
        print(f"[making {path}]", file=sys.stderr)
        output_of("llama-quantize", bench.files.gguf(model), partial_path := path.with_suffix(".partial"), recipe)
        partial_path.rename(path)
        os.sync()
    return Setup(model=str(path))


def tickets_of(task: str, part: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (ROOT / "data" / task / f"{part}.jsonl").read_bytes().splitlines()]


def speed(bench: Bench, model: str, recipe: str, bulk: int) -> Rows:
    name, setup = f"{model.upper()} {recipe}", quantised(bench, model, recipe)
    one, many = ({"greedy": target} for target in (Target(4, 6), Target(3, 5)))
    rows = chain(
        classify(bench, f"{name}, one ticket at a time", setup, count=3, rounds=4, alone=True, modes=one),
        classify(bench, f"{name}, bulk", setup, count=bulk, slots=(16, 32), modes=many),
        decode(bench, f"{name}, free decode", setup, rounds=4, target=Target(1)),
    )
    # The limits are those of bf16.
    return (replace(row, shares_of_limit=[]) for row in rows)


def beside_bf16(bench: Bench) -> Rows:
    libraries = {"Q8_0": bench.library(quantised(bench, "360m", "Q8_0")), "bf16": bench.library(BUILT_IN)}
    for name, count, alone in ("one ticket at a time", 6, True), ("bulk", 64, False):
        entrants = {kind: partial(library.classify, mode="greedy", alone=alone) for kind, library in libraries.items()}
        inputs = [bench.tickets().tickets(bench.size(count, 2), SHORT) for _ in bench.rounds(3)]
        runs = race(entrants, bench.tickets().tickets(1, SHORT), inputs)
        title = f"360M Q8_0, {name}, with trieage's own bf16 as the peer"
        row = Row.of_runs(title, " ms", milliseconds_each, runs["Q8_0"], runs["bf16"])
        yield replace(row, target=Target(1), shares_of_limit=[])


def our_logits(bench: Bench, setup: Setup, text: str) -> tuple[list[int], Any]:
    """The tokens of a text's prompt and answer, and the logits after each."""
    path = bench.scratch / "dump.safetensors"
    output_of(bench.files.binary, "inspect", "--text", text, "--dump", path, "--device", "cpu", *bench.arguments(setup))
    content = path.read_bytes()
    path.unlink()
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    places = {name: slice(*header[name]["data_offsets"]) for name in ("token_ids", "logits")}
    tokens = numpy.frombuffer(content[start:][places["token_ids"]], "<i8").tolist()
    return tokens, numpy.frombuffer(content[start:][places["logits"]], "<f4").reshape(len(tokens), -1)


def same_as_source(bench: Bench) -> Rows:
    setups = Setup("135m"), Setup(str(bench.files.gguf("135m")))
    (_, source), (_, converted) = (our_logits(bench, setup, "My P02 arrived broken.") for setup in setups)
    difference = float(numpy.abs(source - converted).max())
    yield Row("135M bf16, the largest difference of a logit from its safetensors source", "", [difference], Target(0))


def log_softmax(logits: Any) -> Any:
    shifted = logits.astype("f8") - logits.max(axis=1, keepdims=True)
    return shifted - numpy.log(numpy.exp(shifted).sum(axis=1, keepdims=True))


def divergence(bench: Bench, model: str, recipe: str) -> Rows:
    """From transformers in f32, over every position of a few long prompts made of the development tickets."""
    setup, texts = quantised(bench, model, recipe), [ticket["text"] for ticket in tickets_of("tickets", "development")]
    dumps = [our_logits(bench, setup, "\n\n".join(texts[first::4])) for first in bench.rounds(4)]
    (bench.scratch / "tokens.json").write_text(json.dumps([tokens for tokens, _ in dumps]))
    script = Path(__file__).with_name("f32_logits.py")
    output_of(os.environ["BENCH_CONVERTER_PYTHON"], script, bench.files.folder(model), bench.scratch)

    longest, ours, theirs = max(len(tokens) for tokens, _ in dumps), list[float](), list[float]()
    peer = llama_cpp.Llama(setup.model, n_ctx=longest, logits_all=True, n_threads_batch=bench.threads, verbose=False)
    bench.opened.callback(peer.close)
    for index, (tokens, logits) in enumerate(dumps):
        peer.reset()
        peer.eval(tokens)
        exact = log_softmax(numpy.load(bench.scratch / f"{index}.npy"))
        for found, scores in (ours, logits), (theirs, peer.scores[: len(tokens)]):
            found.extend(1e3 * (numpy.exp(exact) * (exact - log_softmax(scores))).sum(axis=1))
    own, other = float(numpy.mean(ours)), float(numpy.mean(theirs))
    title = f"{model.upper()} {recipe}, mean KL divergence from f32 at {len(ours):,} positions"
    yield Row(title, " millinats", [own], Target(0.91), peer=[other], ratios=[other / own])


def accuracy(bench: Bench) -> Rows:
    tickets, right = tickets_of("tickets", "test")[: bench.size(10**6, 4)], {}
    for kind, setup in ("bf16", BUILT_IN), ("Q8_0", quantised(bench, "360m", "Q8_0")):
        answers = bench.command(setup).classify([ticket["text"] for ticket in tickets], "fitted").outputs
        same = [json.loads(str(answer)) == ticket["label"] for answer, ticket in zip(answers, tickets, strict=True)]
        right[kind] = 100 * sum(same) / len(same)
        yield Row(f"360M {kind}, `fitted`, all fields right on {len(same)} test tickets", "%", [right[kind]])
    yield Row("The difference", " points", [abs(right["bf16"] - right["Q8_0"])], Target(2))


def seven_billion(bench: Bench) -> Rows:
    fixtures = ROOT / "tests" / "fixtures"
    output_of(sys.executable, fixtures / "qwen_vocabulary.py")
    folder = bench.files.made("random-7b", fixtures / "random_7b.py", ROOT / ".tools" / "qwen-vocabulary")
    shards = sorted(folder.glob("*.gguf"))
    texts = [ticket["text"] for ticket in tickets_of("tickets-fr", "test")[: bench.size(32, 1)]]
    process = bench.command(Setup(str(shards[0]), "tickets-fr")).classify(texts, "greedy")
    name, size = f"Qwen2.5-7B's shape, Q4_K_M in {len(shards)} shards", sum(shard.stat().st_size for shard in shards)
    yield Row(f"{name}, {len(texts)} `tickets-fr` tickets, CLI with its loading", " ms", [milliseconds_each(process)])
    yield Row(f"{name}, peak memory over the files", " MB", [(process.peak_bytes - size) / MEGABYTE], Target(1000))


CASES: dict[str, Callable[[Bench], Rows]] = {
    "gguf/speed/360m": partial(speed, model="360m", recipe="Q8_0", bulk=64),
    "gguf/speed/1.7b": partial(speed, model="1.7b", recipe="Q4_K_M", bulk=32),
    "gguf/speed/bf16": beside_bf16,
    "gguf/source": same_as_source,
    "gguf/divergence/360m": partial(divergence, model="360m", recipe="Q8_0"),
    "gguf/divergence/1.7b": partial(divergence, model="1.7b", recipe="Q4_K_M"),
    "gguf/accuracy": accuracy,
    "gguf/7b": seven_billion,
}
