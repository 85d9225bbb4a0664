"""Measures fitted heads through the real binary, and prints one line of figures for each case.

    python3 benches/accuracy.py [CASE ...] [--model NAME] [--binary PATH] [--data FOLDER]

It needs only the standard library. docs/fit.md describes the cases and the data.
"""

import argparse
import csv
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
TICKETS = ROOT / "data" / "tickets"
SEEDS = (1, 2, 3)
BYTES_A_TOKEN = 4  # of the wrappers below, with SmolLM2's tokenizer

Row = dict[str, Any]


@dataclass
class Bench:
    binary: Path
    model: str
    data: Path
    folder: Path

    def run(self, *arguments: str | Path, rows: list[Row]) -> tuple[list[Row], str]:
        """Runs a command on the rows. Returns its JSON lines, and its time and peak memory, loading included."""
        source = self.folder / "rows.jsonl"
        source.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
        started = time.monotonic()
        command = [self.binary, *arguments, source, "--model", self.model]
        with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as process:
            results = [json.loads(line) for line in process.stdout or ()]
            _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            sys.exit(f"`trieage {arguments[0]}` failed")
        return results, f"{time.monotonic() - started:.1f} s, {usage.ru_maxrss / 1e6:.2f} GB at most"

    def fit(self, rows: list[Row], *task: str) -> Row:
        (expectation,), cost = self.run("fit", "--json", "--overwrite", "-o", self.folder / "head", *task, rows=rows)
        print(f"  fit of {len(rows)} rows: {cost}", file=sys.stderr)
        return expectation

    def classify(self, rows: list[Row]) -> list[Row]:
        return self.run("classify", "--head", self.folder / "head", rows=rows)[0]


def share(outcomes: Iterable[bool]) -> float:
    return 100 * statistics.fmean(outcomes)


def marks(results: list[Row], rows: list[Row]) -> list[bool]:
    return [result["output"] == row["label"] for result, row in zip(results, rows, strict=True)]


def calibration_error(results: list[Row], right: list[bool]) -> float:
    """The gap between confidence and accuracy in ten equal bins, weighted by their answers."""
    gaps = [0.0] * 10
    for result, is_right in zip(results, right, strict=True):
        gaps[min(int(10 * result["confidence"]), 9)] += result["confidence"] - is_right
    return sum(map(abs, gaps)) / len(right)


def summary(results: list[Row], rows: list[Row]) -> str:
    right = marks(results, rows)
    accepted = [is_right for result, is_right in zip(results, right, strict=True) if result["action"] == "accept"]
    return (
        f"{share(right):.1f}% of {len(rows)} exact, calibration error {calibration_error(results, right):.3f}; "
        f"{100 * len(accepted) / len(rows):.1f}% accepted, and {share(accepted or [False]):.1f}% of those right"
    )


def tickets(name: str) -> list[Row]:
    return [json.loads(line) for line in (TICKETS / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()]


def intents(pairs: Iterable[Iterable[str]]) -> list[Row]:
    return [{"text": text, "label": {"intent": intent}} for text, intent in pairs]


def banking_rows(bench: Bench, split: str) -> list[Row]:
    with (bench.data / "banking77" / f"{split}.csv").open(encoding="utf-8", newline="") as file:
        return intents(list(csv.reader(file))[1:])


def shuffled_by_intent(rows: list[Row], seed: int) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in random.Random(seed).sample(rows, len(rows)):
        groups.setdefault(row["label"]["intent"], []).append(row)
    return groups


def built_in(bench: Bench) -> None:
    tests = tickets("test")
    expected = bench.fit(tickets("development"), "--task", "tickets")["exact"]["fitted"]
    results = bench.classify(tests)
    greedy, _ = bench.run("classify", "--task", "tickets", "--decode", "greedy", rows=tests)
    print(f"tickets: {summary(results, tests)}; `fit` expected {100 * expected:.1f}%")
    for field in tests[0]["label"]:
        right = (result["output"][field] == row["label"][field] for result, row in zip(results, tests, strict=True))
        print(f"tickets, {field}: {share(right):.1f}%")
    print(f"tickets, greedy: {share(marks(greedy, tests)):.1f}% exact")


def unlabelled(bench: Bench) -> None:
    tests = tickets("test")
    bench.fit([{"text": row["text"]} for row in tickets("development")], "--task", "tickets")
    print(f"unlabelled: {share(marks(bench.classify(tests), tests)):.1f}% of {len(tests)} exact")


def banking(bench: Bench) -> None:
    tests = banking_rows(bench, "test")
    expected = bench.fit(banking_rows(bench, "train"))["exact"]["fitted"]
    print(f"banking: {summary(bench.classify(tests), tests)}; `fit` expected {100 * expected:.1f}%")


def banking_10(bench: Bench) -> None:
    """Each draw of examples answers its own third of the test split, so the figure does not rest on one draw."""
    tests = banking_rows(bench, "test")
    results, rows = [], []
    for draw, seed in enumerate(SEEDS):
        groups = shuffled_by_intent(banking_rows(bench, "train"), seed)
        bench.fit([row for group in groups.values() for row in group[:10]])
        part = tests[draw :: len(SEEDS)]
        results += bench.classify(part)
        rows += part
    print(f"banking-10: {summary(results, rows)}")


def clinc(bench: Bench) -> None:
    """No out-of-scope row is fitted on. The threshold is the one with the most right on the validation splits."""
    data = json.loads((bench.data / "clinc150" / "data_full.json").read_text(encoding="utf-8"))
    bench.fit(intents(data["train"]))

    def answers(split: str) -> tuple[list[tuple[float, bool]], list[float]]:
        rows = intents(data[split])
        results = bench.classify(rows + intents(data[f"oos_{split}"]))
        confidences = [result["confidence"] for result in results]
        return list(zip(confidences, marks(results[: len(rows)], rows), strict=False)), confidences[len(rows) :]

    def outcomes(inside: list[tuple[float, bool]], outside: list[float], below: float) -> list[list[bool]]:
        return [[right and confidence >= below for confidence, right in inside], [c < below for c in outside]]

    validation, test = answers("val"), answers("test")
    chosen = max((step / 100 for step in range(100)), key=lambda below: sum(map(sum, outcomes(*validation, below))))
    for name, below in ("chosen on validation", chosen), ("the default", 0.5), ("none", 0.0):
        in_scope, out_of_scope = map(share, outcomes(*test, below))
        print(f"clinc, threshold {below} ({name}): {in_scope:.1f}% in scope, {out_of_scope:.1f}% out-of-scope recall")


def noisy(bench: Bench) -> None:
    """300 labels of four intents that are easily confused, scored on those intents' other training rows."""
    rare = "extra_charge_on_statement"
    common = ("card_payment_fee_charged", "card_payment_not_recognised", "direct_debit_payment_not_recognised")
    counts = {rare: 15} | dict.fromkeys(common, 95)
    for wrong in 0, 30:
        figures = []
        for seed in SEEDS:
            groups, chance = shuffled_by_intent(banking_rows(bench, "train"), seed), random.Random(seed)
            rows = [row for intent, count in counts.items() for row in groups[intent][:count]]
            flipped = set(chance.sample(range(len(rows)), wrong))
            for at in sorted(flipped):
                others = [intent for intent in counts if intent != rows[at]["label"]["intent"]]
                rows[at] = {**rows[at], "label": {"intent": chance.choice(others)}}
            doubted = {doubt["line"] - 1 for doubt in bench.fit(rows)["doubted_labels"]}
            tests = [row for intent, count in counts.items() for row in groups[intent][count : count + 60]]
            right = marks(bench.classify(tests), tests)
            figures.append((share(right[60:]), share(right[:60]), len(doubted), len(doubted & flipped)))
        of_common, of_rare, listed, found = map(statistics.fmean, zip(*figures, strict=True))
        print(
            f"noisy, {wrong} of 300 wrong: recall {of_common:.1f}% common, {of_rare:.1f}% rare; "
            f"{listed:.1f} labels doubted, {found:.1f} of them made wrong"
        )


def wrap(row: Row, tokens: int, marked: bool, history: list[str]) -> Row:
    """Adds a signature and earlier mails about other things. Unmarked, nothing shows where the message ends."""
    text = row["text"] + ("\n\nKind regards,\n" if marked else "\n")
    text += (
        "Robin Vale, Office Manager, Larch & Finch Ltd, 12 Mill Lane\nThis email and any attachments are confidential "
        "and meant only for the addressee. If it reached you in error, tell the sender and delete it.\n"
    )
    chance = random.Random(row["id"])
    while len(text) < tokens * BYTES_A_TOKEN:
        mail = chance.choice(history)
        text += "\nOn 3 March, Robin Vale wrote:\n> " + mail.replace("\n", "\n> ") + "\n" if marked else f"\n{mail}\n"
    return {**row, "text": text}


def wrapped(bench: Bench) -> None:
    tests, history = tickets("test"), [row["text"] for row in tickets("development")]
    bench.fit(tickets("development"), "--task", "tickets")
    # Unmarked text is all read, which is slow, so fewer tickets get it.
    for marked, rows in (True, tests), (False, tests[:32]):
        print(f"wrapped, bare: {summary(bench.classify(rows), rows)}")
        for tokens in 500, 2000:
            results = bench.classify([wrap(row, tokens, marked, history) for row in rows])
            print(f"wrapped, {tokens} tokens, {'marked' if marked else 'unmarked'}: {summary(results, rows)}")


CASES: dict[str, Callable[[Bench], None]] = {
    "tickets": built_in,
    "unlabelled": unlabelled,
    "banking": banking,
    "banking-10": banking_10,
    "clinc": clinc,
    "noisy": noisy,
    "wrapped": wrapped,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(CASES)} (default: all)")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--binary", type=Path, default=ROOT / "target" / "release" / "trieage")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data", help="has banking77/, clinc150/")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no case is named {min(unknown)}; choose from {', '.join(CASES)}")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.cases or CASES:
            try:
                CASES[name](Bench(options.binary.resolve(), options.model, options.data, Path(folder)))
            except FileNotFoundError as error:
                sys.exit(f"{name}: there is no {error.filename}; see docs/fit.md for --data and --binary")
            sys.stdout.flush()


if __name__ == "__main__":
    main()
