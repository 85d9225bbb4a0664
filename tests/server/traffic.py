"""Seeded requests of every kind, and a client that sends them as they are."""

import http.client
import json
import random
from dataclasses import dataclass
from typing import Any

from running import ROOT

CHAT = "/v1/chat/completions"
SCHEMA = json.loads((ROOT / "tests" / "fixtures" / "schema.json").read_text())
WORDS = ["my", "parcel", "invoice", "P02", "is", "late", "broken", "twice", "please", "refund", "today", "é", "42"]
SYSTEMS = ["Sort the ticket.", "Answer in JSON, and say nothing else at all.", "You route mail. " * 6]


@dataclass(frozen=True)
class Call:
    path: str
    body: bytes
    streams: bool = False


@dataclass
class Reply:
    status: int
    # Without what may differ between two replies that are the same.
    essence: Any
    id: str | None
    retry_after: str | None


def call(path: str, body: dict[str, Any]) -> Call:
    return Call(path, json.dumps(body).encode(), body.get("stream", False))


def good_call(chance: random.Random) -> Call:
    text = " ".join(chance.choices(WORDS, k=300 if chance.random() < 0.01 else chance.randint(1, 12)))
    messages = [{"role": "system", "content": chance.choice(SYSTEMS)}, {"role": "user", "content": text}]
    chat = {"messages": messages, "max_tokens": 48, "stream": chance.random() < 0.3}
    tool = {
        "type": "function",
        "function": {"name": "sort", "parameters": {"properties": {"a": {"type": "boolean"}}, "type": "object"}},
    }
    noul = {"type": "noul", "instructions": "Late?"}
    kinds: list[tuple[str, dict[str, Any]]] = [
        (CHAT, chat | {"json_schema": SCHEMA}),
        (CHAT, chat | {"json_schema": SCHEMA, "logprobs": True, "top_logprobs": 2, "temperature": 1, "seed": 3}),
        (CHAT, chat | {"grammar": 'root ::= [a-z]{2,6} "-" [0-9]{3}'}),
        (CHAT, chat | {"max_tokens": 12, "seed": chance.randrange(99), "stop": "e"}),
        (CHAT, chat | {"tools": [tool], "tool_choice": "required", "max_tokens": 12}),
        ("/v1/classify", {"text": text}),
        ("/v1/classify", {"tickets": [{"id": "a", "text": text}, {"text": "Late."}, {"text": ""}]}),
        ("/v1/decisions", {"input": text, "questions": [{"type": "predicate", "instructions": "Urgent?"}]}),
        (
            "/v1/systemone",
            {"state": text, "questions": {"late": noul, "how": {"type": "score", "criteria": ["a", "b"]}}},
        ),
    ]
    return call(*chance.choice(kinds))


def send(connection: http.client.HTTPConnection, call: Call) -> Reply:
    connection.request("POST", call.path, call.body)
    response = connection.getresponse()
    text = response.read().decode()
    if response.status != 200:
        return Reply(response.status, text, None, response.getheader("Retry-After"))
    reply = joined(text) if call.streams else json.loads(text)
    usage = reply.get("usage", {})
    for volatile in ("prompt_tokens_details", "input_tokens_details"):
        usage.pop(volatile, None)
    reply.pop("created", None)
    for choice in reply.get("choices", []):
        for tool_call in choice["message"].get("tool_calls", []):
            del tool_call["id"]
    return Reply(200, reply, reply.pop("id") if call.path == CHAT else None, None)


def joined(events: str) -> dict[str, Any]:
    """How a stream is cut into chunks depends on its neighbours, so its parts are put together."""
    *chunks, done, _ = (event.removeprefix("data: ") for event in events.split("\n\n"))
    assert done == "[DONE]", events
    choices = [json.loads(chunk)["choices"][0] for chunk in chunks]
    calls = [call["function"] for choice in choices for call in choice["delta"].get("tool_calls", [])]
    return {
        "id": json.loads(chunks[0])["id"],
        "content": "".join(choice["delta"].get("content") or "" for choice in choices),
        "arguments": "".join(call["arguments"] for call in calls),
        "logprobs": [entry for choice in choices if choice["logprobs"] for entry in choice["logprobs"]["content"]],
        "finish_reasons": [choice["finish_reason"] for choice in choices if choice["finish_reason"]],
    }


def connect(port: int) -> http.client.HTTPConnection:
    return http.client.HTTPConnection("127.0.0.1", port, timeout=120)


def answered_alone(port: int, count: int) -> dict[Call, Any]:
    """So many good calls, each with the reply that it gets from an otherwise idle server."""
    chance, connection = random.Random(1), connect(port)
    replies = {call: send(connection, call) for call in (good_call(chance) for _ in range(count))}
    assert all(reply.status == 200 for reply in replies.values()), [r for r in replies.values() if r.status != 200][0]
    return {call: reply.essence for call, reply in replies.items()}
