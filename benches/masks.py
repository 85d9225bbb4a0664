"""Times trieage's masks beside xgrammar's and lm-format-enforcer's, on Qwen's vocabulary. Run it by benches/run-masks.

Every engine is walked along the same tokens of the same answers, and is timed at the steps where trieage needs a mask.
"""

import argparse
import json
import random
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import lmformatenforcer
import xgrammar
from transformers import PreTrainedTokenizerFast

ROOT = Path(__file__).resolve().parent.parent
VOCABULARY = ROOT / ".tools/qwen-vocabulary"
ANSWERS = 20
SUMS = """root ::= term (("+" | "-" | "*") term)*
term ::= [0-9]+ | "(" root ")"
"""
# What the labels of `analysis` leave to the model.
UNLABELLED = {"confidence": 0.85, "reply": "Thank you for writing. We are looking into it, and will answer you today."}


@dataclass
class Case:
    name: str
    samples: list[tuple[str, str]]
    schema: Any = None
    regex: str | None = None
    grammar: str | None = None


def task_case(name: str) -> Case:
    """A built-in task, with its test tickets' labels as the answers."""
    folder = ROOT / "data" / name
    schema = json.loads((folder / "task.json").read_text())["schema"]
    samples = []
    for line in (folder / "test.jsonl").read_text().splitlines()[:ANSWERS]:
        ticket = json.loads(line)
        values = UNLABELLED | {"reason": ticket["text"][:60]} | ticket["label"]
        answer = {key: values[key] for key in schema["properties"]}
        samples.append((ticket["text"], json.dumps(answer, ensure_ascii=False, separators=(",", ":"))))
    return Case(name, samples, schema=schema)


def cases() -> list[Case]:
    rng = random.Random(1)
    days = [date(2020, 1, 1) + timedelta(rng.randrange(3000)) for _ in range(ANSWERS)]
    triples = [(rng.randrange(1, 12), rng.randrange(60), rng.randrange(60)) for _ in range(ANSWERS)]
    return [
        Case(
            "ISO date",
            [(f"Write {day:%d %B %Y} as YYYY-MM-DD.", day.isoformat()) for day in days],
            regex="[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])",
        ),
        Case(
            "time",
            [
                (f"Write {m} minutes and {s} seconds past {h} as HH:MM:SS.", f"{h:02}:{m:02}:{s:02}")
                for h, m, s in triples
            ],
            regex="([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]",
        ),
        Case(
            "sums (GBNF)",
            [(f"Write as a formula: {a} times the sum of {b} and {c}.", f"{a}*({b}+{c})") for a, b, c in triples],
            grammar=SUMS,
        ),
        *map(task_case, ["tickets", "tickets-fr", "analysis"]),
    ]


# Takes the last token, if there is one, and computes the next mask. It returns a way to count the allowed tokens.
Step = Callable[[int | None], Callable[[], int]]


class Peer(Protocol):
    name: str

    def compile(self, case: Case) -> Callable[[], Step] | None:
        """A way to begin an answer, or None if it has no such constraint."""


class XGrammar:
    name = "xgrammar"

    def __init__(self, tokenizer: Any, width: int) -> None:
        info = xgrammar.TokenizerInfo.from_huggingface(tokenizer, vocab_size=width)
        self.compiler = xgrammar.GrammarCompiler(info, max_threads=1, cache_enabled=False)
        self.mask = xgrammar.allocate_token_bitmask(1, width)

    def compile(self, case: Case) -> Callable[[], Step]:
        if case.schema:
            compiled = self.compiler.compile_json_schema(case.schema, any_whitespace=False, separators=(",", ":"))
        elif case.regex:
            compiled = self.compiler.compile_regex(case.regex)
        else:
            compiled = self.compiler.compile_grammar(case.grammar)
        return lambda: partial(self.step, xgrammar.GrammarMatcher(compiled))

    def step(self, matcher: Any, token: int | None) -> Callable[[], int]:
        if token is not None and not matcher.accept_token(token):
            raise ValueError(f"xgrammar refuses token {token}")
        matcher.fill_next_token_bitmask(self.mask)
        return lambda: int.from_bytes(self.mask.numpy().tobytes(), "little").bit_count()


class Enforcer:
    name = "lm-format-enforcer"

    def __init__(self, tokenizer: Any, width: int) -> None:
        # Its own adapter does not import under transformers 5. In a byte-level vocabulary no token hides a space.
        ids = range(min(tokenizer.added_tokens_decoder))
        texts = tokenizer.backend_tokenizer.decode_batch([[token] for token in ids])
        self.data = lmformatenforcer.TokenEnforcerTokenizerData(
            [(token, text, False) for token, text in zip(ids, texts, strict=True)],
            lambda tokens: tokenizer.backend_tokenizer.decode(tokens).rstrip("\ufffd"),
            tokenizer.eos_token_id,
            use_bitmask=False,
            vocab_size=width,
        )

    def compile(self, case: Case) -> Callable[[], Step] | None:
        # At an enum with null it logs an error, and from there on allows only end-of-sequence.
        properties = (case.schema or {}).get("properties", {}).values()
        if case.grammar or any(None in field.get("enum", []) for field in properties):
            return None
        parser = (
            lmformatenforcer.RegexParser(case.regex) if case.regex else lmformatenforcer.JsonSchemaParser(case.schema)
        )
        enforcer = lmformatenforcer.TokenEnforcer(self.data, parser)

        def begin() -> Step:
            # It remembers each text that it has seen, which would answer a repeated sample for free.
            enforcer.prefix_states.clear()
            return partial(self.step, enforcer, [])

        return begin

    def step(self, enforcer: Any, tokens: list[int], token: int | None) -> Callable[[], int]:
        tokens.extend([] if token is None else [token])
        return partial(len, enforcer.get_allowed_tokens(tokens).allowed_tokens)


def time_peer(peer: Peer, case: Case, ours: Any) -> Any:
    """In the shape of our own results, where `rest` is the time of all other steps."""
    compiles = []
    for _ in range(3):
        began = time.perf_counter()
        begin = peer.compile(case)
        compiles.append(time.perf_counter() - began)
    if begin is None:
        return None
    answers = []
    for answer in ours["answers"]:
        places, masks = {at for at, _, _ in answer["masks"]}, []
        began = time.perf_counter()
        step = begin()
        rest = time.perf_counter() - began
        for at, token in enumerate([None, *answer["tokens"]]):
            began = time.perf_counter()
            count = step(token)
            seconds = time.perf_counter() - began
            if at in places:
                masks.append((at, seconds, count()))
            else:
                rest += seconds
        answers.append({"rest": rest, "masks": masks})
    return {"compiles": compiles, "answers": answers}


def row(case: str, engine: str, result: Any, width: int) -> str:
    masks = [mask for answer in result["answers"] for mask in answer["masks"]]
    times = sorted(seconds for _, seconds, _ in masks)
    totals = [answer["rest"] + sum(mask[1] for mask in answer["masks"]) for answer in result["answers"]]
    changed, choices = result.get("changed", (0, 0))
    cells = [
        case,
        engine,
        f"{statistics.median(result['compiles']) * 1e3:,.2f}",
        f"{statistics.median(times) * 1e6:,.1f}",
        f"{times[len(times) * 99 // 100] * 1e6:,.0f}",
        f"{statistics.median(totals) * 1e3:,.2f}",
        f"{100 * statistics.mean(allowed for _, _, allowed in masks) / width:.3g}%",
        f"{changed / choices:.0%} of {choices}" if choices else "",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="also counts how often the mask changes this model's choice")
    model = parser.parse_args().model
    command = ["cargo", "bench", "--quiet", "--bench", "masks", "--", "--vocabulary", str(VOCABULARY)]
    every = cases()
    given = json.dumps([asdict(case) for case in every]).encode()
    ours = json.loads(subprocess.check_output(command + (["--model", model] if model else []), input=given, cwd=ROOT))
    width, indexing = ours["width"], [f"trieage {ours['index']:.2f} s"]

    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(VOCABULARY / "tokenizer.json"), eos_token="<|im_end|>")
    peers: list[Peer] = []
    for kind in (XGrammar, Enforcer):
        began = time.perf_counter()
        peers.append(kind(tokenizer, width))
        indexing.append(f"{kind.name} {time.perf_counter() - began:.2f} s")

    print("| Case | Engine | Compile, ms | Mask, median µs | 99th percentile | An answer, ms | Allowed | Changed |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for case, result in zip(every, ours["cases"], strict=True):
        print(row(case.name, "**trieage**", result, width))
        for peer in peers:
            if theirs := time_peer(peer, case, result):
                print(row("", peer.name, theirs, width), flush=True)
    print(f"\nIndexing the vocabulary, once a model: {', '.join(indexing)}.")


if __name__ == "__main__":
    main()
