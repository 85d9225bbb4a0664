"""Seeded tickets of an exact length, and the schemas that vary the built-in one."""

import random
from typing import Any

from .ours import Library

NAMES = (
    "Adam Alex Alice Amy Anna Ben Carl Chris Dan David Emma Eric Frank George Grace Henry Jack James Jane John "
    "Kate Kim Laura Lee Lisa Mark Mary Max Mike Paul Peter Rose Ruth Sam Sarah Simon Tim Tom Victor Will"
)
OWNERS = ("my", "our", "the", "this")
THINGS = ("P01", "P02", "P03", "order", "unit", "replacement", "account", "kit")
EVENTS = (
    "was charged twice",
    "is missing from the invoice",
    "was never refunded",
    "costs more than quoted",
    "has a declined payment",
    "needs a new receipt",
    "has not arrived",
    "went to the wrong address",
    "is stuck at the depot",
    "came in a crushed box",
    "has no tracking number",
    "was left in the rain",
    "keeps rebooting",
    "shows a blank screen",
    "will not connect",
    "gets very hot",
    "fails to update",
    "loses its settings",
    "was mentioned in a review",
    "would suit a school project",
    "looks great in blue",
    "was a gift from a friend",
)
REMARKS = (
    "We need this fixed today.",
    "No rush at all.",
    "Please look into it.",
    "It is blocking our work.",
    "Just so you know.",
    "Can you help this week?",
    "This is urgent.",
    "Whenever you have time.",
    "What should I do next?",
    "I have written before.",
)
FEWEST_TOKENS_A_SENTENCE = 8


class Tickets:
    """Never gives the same text twice."""

    def __init__(self, library: Library, seed: str) -> None:
        self.library, self.chance = library, random.Random(seed)
        self.given: set[str] = set()

    def sentence(self) -> str:
        pick = self.chance.choice
        return f"{pick(NAMES.split())}: {pick(OWNERS)} {pick(THINGS)} {pick(EVENTS)}. {pick(REMARKS)}"

    def texts(self, count: int, tokens: int) -> list[str]:
        """Texts of `tokens` tokens each."""
        texts: list[str] = []
        sentences = range(tokens // FEWEST_TOKENS_A_SENTENCE + 1)
        while len(texts) < count:
            drafts = [" ".join(self.sentence() for _ in sentences) for _ in range(count - len(texts) + 16)]
            cut = self.library.ask("cut", texts=drafts, tokens=tokens)
            if not (new := [text for text in dict.fromkeys(cut) if text not in self.given]):
                raise RuntimeError(f"there are not {count} more different texts of {tokens} tokens; ask for fewer")
            self.given.update(new)
            texts += new
        return texts[:count]

    def tickets(self, count: int, tokens: int) -> list[str]:
        """Texts that each add `tokens` to a prompt, with the chat template's."""
        return self.texts(count, tokens - self.library.about.template_tokens)


def schema_of(fields: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def with_products(schema: dict[str, Any], count: int) -> dict[str, Any]:
    products = [f"P{number:04}" for number in range(count)]
    return schema_of(schema["properties"] | {"product": {"type": "string", "enum": products}})


def with_twenty_fields(schema: dict[str, Any]) -> dict[str, Any]:
    names = (
        "refund damage repeat angry legal safety warranty business gift callback "
        "discount cancel privacy outage install return praise"
    )
    question = {"type": "string", "enum": ["yes", "no", "unclear"]}
    return schema_of(schema["properties"] | dict.fromkeys(names.split(), question))
