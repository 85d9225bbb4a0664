"""Other people's clients, unchanged but for the address, against SmolLM2-360M."""

import json
import re
import urllib.request
from typing import Any, Literal

import instructor
import openai
import typesafe_sdk
from pydantic import BaseModel, Field, field_validator
from running import Server, serving

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct@a10cc1512eabd3dde888204e902eca88bddb4951"
KEY = "a-key-for-this-check"
TICKET = "I was charged twice for order AB-1234. Please refund 49 euros."
MESSAGES: Any = [{"role": "system", "content": "Sort the support ticket."}, {"role": "user", "content": TICKET}]


class Order(BaseModel):
    number: str = Field(pattern=r"^[A-Z]{2}-\d{4}$")


class Triage(BaseModel):
    """A sorted support ticket."""

    queue: Literal["billing", "delivery", "technical"] = Field(description="Who should answer")
    wants_refund: bool
    summary: str = Field(max_length=80)
    order: Order | None = None


def check_create(client: openai.OpenAI) -> None:
    question: Any = [{"role": "user", "content": "What is the capital of France?"}]
    reply = client.chat.completions.create(
        model="any", messages=question, temperature=0, max_completion_tokens=40, logprobs=True, top_logprobs=2
    )
    choice = reply.choices[0]
    assert "Paris" in (choice.message.content or "") and choice.finish_reason == "stop", reply
    assert reply.usage and choice.logprobs and len(choice.logprobs.content or []) == reply.usage.completion_tokens
    assert [model.id for model in client.models.list()] == [reply.model]


def check_parse_and_stream(client: openai.OpenAI) -> None:
    request: Any = {"model": "any", "messages": MESSAGES, "response_format": Triage, "reasoning_effort": "none"}
    parsed = client.chat.completions.parse(**request).choices[0].message.parsed
    assert isinstance(parsed, Triage), parsed
    with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
        deltas = [event.delta for event in stream if event.type == "content.delta"]
        final = stream.get_final_completion()
    assert len(deltas) > 3 and final.choices[0].message.parsed == parsed and final.usage, final
    try:
        client.chat.completions.parse(**request, max_completion_tokens=5)
    except openai.LengthFinishReasonError:
        return
    raise AssertionError("a cut-off answer was parsed")


def check_errors(client: openai.OpenAI) -> None:
    for caller, n, wanted in [
        (client, 2, openai.BadRequestError),
        (client.with_options(api_key="no"), 1, openai.AuthenticationError),
    ]:
        try:
            caller.chat.completions.create(model="any", messages=MESSAGES, n=n)
        except wanted as error:
            assert error.param == ("n" if n == 2 else None)
        else:
            raise AssertionError(f"no {wanted.__name__}")


def check_decisions(client: openai.OpenAI) -> None:
    questions: Any = [
        {"type": "predicate", "name": "refund", "instructions": "Does the customer want a refund?"},
        {"type": "choice", "instructions": "Which team?", "choices": [{"value": "delivery"}, {"value": "billing"}]},
        {"type": "score", "instructions": "Rate the impact.", "levels": [{"label": "minor"}, {"label": "major"}]},
    ]
    decision = client.decisions.create(model="any", input=TICKET, questions=questions)
    # The client builds its types without checking them, so they are checked here.
    refund, team, impact = type(decision).model_validate(decision.to_dict()).answers
    assert refund.type == "predicate" and refund.name == "refund", refund
    # This model's yes and no mean little, so the same question as a choice is the reference.
    twin: Any = {**questions[0], "type": "choice", "choices": [{"value": "yes"}, {"value": "no"}]}
    [choice] = client.decisions.create(model="any", input=TICKET, questions=[twin]).answers
    assert choice.type == "choice" and 0 < choice.probabilities[0].probability == refund.probability < 1, choice
    assert team.type == "choice" and team.choice == max(team.probabilities, key=lambda it: it.probability).value, team
    assert impact.type == "score" and 0 < impact.score < 1, impact


def check_instructor(client: openai.OpenAI) -> None:
    attempts: list[str] = []

    class Picky(BaseModel):
        queue: Literal["billing", "delivery"]

        @field_validator("queue")
        @classmethod
        def refuse_the_first(cls, queue: str) -> str:
            attempts.append(queue)
            if len(attempts) == 1:
                raise ValueError("think again")
            return queue

    patched = instructor.from_openai(client)
    assert isinstance(patched.create(model="any", messages=list(MESSAGES), response_model=Triage), Triage)
    # The second attempt replays the first call, and a tool's message with the error.
    second = patched.create(model="any", messages=list(MESSAGES), response_model=Picky, max_retries=2)
    assert len(attempts) == 2 and second.queue == attempts[1]


def check_typesafe(server: Server) -> None:
    client = typesafe_sdk.TypeSafeClient(api_key=KEY, base_url=server.url)
    questions: Any = {
        "refund": {"type": "noul", "instructions": "Does the customer want a refund?"},
        "team": {"type": "choice", "instructions": "Which team?", "criteria": {"delivery": None, "billing": None}},
        "impact": {"type": "score", "instructions": "Rate the impact.", "criteria": ["minor", "major"]},
    }
    reply = client.system_one(state={"body": TICKET}, questions=questions)
    assert list(reply.answers) == list(questions) and reply.request_id, reply


def check_plain_script(server: Server) -> None:
    """As written for llama.cpp's server: no model, no key, and strict about the JSON that comes back."""

    def strict(text: str | bytes) -> Any:
        def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            assert len(dict(pairs)) == len(pairs), "a key comes twice"
            return dict(pairs)

        # `int` refuses NaN and Infinity.
        return json.loads(text, object_pairs_hook=unique, parse_constant=int)

    def ask(**more: object) -> Any:
        messages = [
            {"role": "system", "content": "Extract queue and seats; null when absent."},
            {"role": "user", "content": "Add 4 seats to our plan."},
        ]
        body = {"messages": messages, "temperature": 0, "seed": 5, "max_tokens": 128, "stream": False, **more}
        request = urllib.request.Request(f"{server.url}/v1/chat/completions", json.dumps(body).encode())
        request.add_header("Content-Type", "application/json")
        with urllib.request.urlopen(request, timeout=30) as reply:
            return strict(reply.read(1 << 20))["choices"][0]

    properties = {
        "queue": {"type": ["string", "null"], "enum": ["sales", "outage", None]},
        "seats": {"type": ["integer", "null"]},
    }
    schema = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    bare = ask()
    assert re.search(r"\w", bare["message"]["content"]) and bare["finish_reason"] in ("stop", "length"), bare
    held = ask(response_format={"type": "json_schema", "json_schema": {"name": "t", "strict": True, "schema": schema}})
    answer = strict(held["message"]["content"])
    assert held["finish_reason"] == "stop" and list(answer) == ["queue", "seats"], held
    assert answer["queue"] in ("sales", "outage", None) and type(answer["seats"]) in (int, type(None)), answer


def main() -> None:
    with serving(model=MODEL, key=KEY) as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY, max_retries=0)
        for check in (check_create, check_parse_and_stream, check_errors, check_decisions, check_instructor):
            check(client)
        check_typesafe(server)
    with serving(model=MODEL) as server:
        check_plain_script(server)
    print("ok: openai, Instructor, TypeSafe and a plain script")


if __name__ == "__main__":
    main()
