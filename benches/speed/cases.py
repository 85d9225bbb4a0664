"""Every case, as `group/case`, in the order that they run. Each differs from the built-in task in one thing."""

from collections.abc import Callable
from functools import partial

from . import quantised
from .bench import Bench, Setup
from .files import RANDOM_MODEL
from .inputs import with_products, with_twenty_fields
from .measures import SHORT, Rows, classify, decode, experiment, fit, growth, mask_cost, memory, prefill, start, trie
from .results import Target

MODES = ("free", "stepwise", "greedy", "exact", "fitted")
SMALLEST = Setup(model="135m")


def avx2(bench: Bench) -> Rows:
    setup = Setup(isa="avx2")
    yield from classify(bench, "AVX2, one ticket at a time", setup, count=4, rounds=3, alone=True)
    yield from classify(bench, "AVX2, bulk", setup, count=64)
    yield from prefill(bench, "AVX2, prefill of 512 tokens", setup, rounds=3)
    yield from decode(bench, "AVX2, free decode", setup, rounds=3)


def long_prompt(bench: Bench) -> Rows:
    built_in = bench.library().about
    (more,) = bench.tickets().texts(1, bench.size(2000 - built_in.prefix_tokens, 8))
    setup = bench.task(built_in.schema, f"{more}\n{built_in.prompt}")
    yield from classify(bench, "Prompt of 2,000 tokens", setup, count=16, slots=(4, 16))


def twenty_fields(bench: Bench) -> Rows:
    setup = bench.task(with_twenty_fields(bench.library().about.schema), prompt=None)
    yield from classify(bench, "20 fields", setup, count=16, slots=())


def many_products(bench: Bench) -> Rows:
    built_in = bench.library().about
    setup = bench.task(with_products(built_in.schema, 10_000), built_in.prompt)
    yield from classify(bench, "4 × 3 × 10,000 answers", setup, count=64, slots=())


def model(bench: Bench, name: str, setup: Setup, lone: int, slots: tuple[int, ...]) -> Rows:
    yield from classify(bench, f"{name}, one ticket at a time", setup, count=lone, rounds=3, alone=True)
    yield from classify(bench, f"{name}, bulk", setup, count=max(slots), slots=slots)


def many_tickets(bench: Bench) -> Rows:
    tickets = bench.tickets(SMALLEST)
    files = {f"135M, {n:,} tickets": tickets.tickets(bench.size(n, n // 1000), SHORT) for n in (1000, 10_000)}
    yield from growth(bench, SMALLEST, files)


def mixed_lengths(bench: Bench) -> Rows:
    tickets, short, long = bench.tickets(SMALLEST), bench.size(40, 2), bench.size(8000, 50)

    def mixed(blocks: int) -> list[str]:
        return [text for _ in range(blocks) for text in tickets.texts(short, 10) + tickets.tickets(1, long)]

    files = {f"135M, {n} tickets of 8,000 tokens among {40 * n} of 10": mixed(n) for n in (2, 4)}
    yield from growth(bench, SMALLEST, files)


CASES: dict[str, Callable[[Bench], Rows]] = {
    "table/one": partial(
        classify,
        name="One ticket at a time",
        count=6,
        rounds=6,
        alone=True,
        modes={"greedy": Target(4, 6), "fitted": Target(8, 12)},
    ),
    "table/bulk": partial(classify, name="Bulk", count=128, rounds=4, modes={"greedy": Target(2.2, 3)}),
    "table/prefill": partial(prefill, name="Prefill of 512 tokens", rounds=6, target=Target(1.7, 2)),
    "table/decode": partial(decode, name="Free decode, one sequence", rounds=6, target=Target(1, 1.1)),
    "table/start": partial(start, name="Process start to first answer", target=Target(0.7, 0.3)),
    "table/memory": partial(memory, name="Peak memory in bulk, over the weights", target=Target(350, 150)),
    "table/trie": partial(trie, name="The 4 × 3 × 10,000 trie", seconds=Target(0.3, 0.1), megabytes=Target(50)),
    "table/fit": partial(fit, name="Fitting 48 tickets, once loaded", target=Target(5)),
    "commands/profile": partial(mask_cost, name="Fused step over unmasked, Qwen2.5-0.5B's shape", target=Target(0.8)),
    "commands/experiment": partial(experiment, name="The whole default experiment", target=Target(120)),
    "avx2": avx2,
    "modes": partial(classify, name="32 tickets", count=32, modes=dict.fromkeys(MODES), command_too=True),
    "counts/1": partial(classify, name="1 ticket", count=1, rounds=6, alone=True),
    "counts/100": partial(classify, name="100 tickets (25 tokens, the built-in prompt, 48 answers, 360M)", count=100),
    "lengths/200": partial(classify, name="Tickets of 200 tokens", count=8, tokens=200, slots=(2, 4, 8)),
    "lengths/2000": partial(classify, name="Tickets of 2,000 tokens", count=2, tokens=2000, slots=(1, 2)),
    "prompts/2000": long_prompt,
    "schemas/fields": twenty_fields,
    "schemas/products": many_products,
    "models/135m": partial(model, name="SmolLM2-135M", setup=SMALLEST, lone=6, slots=(16, 32, 64)),
    "models/1.7b": partial(model, name="SmolLM2-1.7B", setup=Setup("1.7b"), lone=2, slots=(16, 32)),
    "models/qwen": partial(model, name="Qwen2.5-0.5B's shape", setup=Setup(RANDOM_MODEL), lone=4, slots=(16, 32)),
    "scale/tickets": many_tickets,
    "scale/mixed": mixed_lengths,
    **quantised.CASES,
}
