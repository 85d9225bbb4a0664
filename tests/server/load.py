"""40,000 mixed requests on a tiny model, with bad bodies and dropped connections among them; and then an overload."""

import json
import random
import statistics
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from running import Server, serving
from traffic import CHAT, Call, answered_alone, call, connect, send

REQUESTS, ROUNDS, CLIENTS = 40_000, 20, 32
TASK = ("--task", "tickets", "--threads", "1")
HELLO = [{"role": "user", "content": "Hello"}]
BAD_CALLS = [
    (Call(CHAT, b'{"messages": ['), 400),
    (Call("/v1/classify", b"\xff\xfe"), 400),
    (Call("/v1/decisions", b'{"input": 1, "questions": {}}'), 400),
    (Call("/v1/nothing", b""), 404),
    (Call(CHAT, b" " * (3 << 20)), 413),
    (call(CHAT, {"messages": HELLO, "structured_outputs": {"regex": "[a-"}}), 400),
    (call(CHAT, {"messages": [{"role": "user", "content": "word " * 5000}], "stream": True}), 400),
]

# Over the second half, once the caches and the allocator have settled. A leak of 330 bytes a request would pass it.
MOST_GROWTH_MIB = 5


class Load:
    def __init__(self, server: Server, wanted: dict[Call, Any]) -> None:
        self.server, self.wanted, self.calls = server, wanted, list(wanted)
        self.local = threading.local()
        self.ids: list[str] = []

    def one(self, number: int) -> str:
        """Sends request `number`, checks its reply, and names its kind."""
        chance = random.Random(number)
        kind = chance.choices(["good", "new schema", "bad", "dropped"], [80, 8, 6, 6])[0]
        if kind == "dropped":
            self.drop(chance)
            return kind
        connection = self.local.connection = getattr(self.local, "connection", None) or connect(self.server.port)
        if kind == "bad":
            bad, status = chance.choice(BAD_CALLS)
            reply = send(connection, bad)
            assert reply.status == status and json.loads(reply.essence)["error"]["message"], reply
            return kind
        if kind == "good":
            good = chance.choice(self.calls)
            reply = send(connection, good)
            assert reply.essence == self.wanted[good], (good, reply, self.wanted[good])
        else:
            schema = {"type": "object", "properties": {"n": {"enum": [f"a{number}", f"b{number}"]}}, "required": ["n"]}
            form = {"json_schema": schema} if number % 2 else {"structured_outputs": {"regex": f"[ab]{number}"}}
            reply = send(connection, call(CHAT, {"messages": HELLO, **form}))
            assert reply.status == 200 and str(number) in reply.essence["choices"][0]["message"]["content"], reply
        self.ids += filter(None, [reply.id])
        return kind

    def drop(self, chance: random.Random) -> None:
        """Leaves in the middle of its body, after it, or in the middle of the reply."""
        moment, connection = chance.choice(["sending", "waiting", "reading"]), connect(self.server.port)
        body = call(CHAT, {"messages": HELLO, "grammar": "root ::= [a-z]{3000}", "stream": moment == "reading"}).body
        connection.request("POST", CHAT, body[:20] if moment == "sending" else body, {"Content-Length": str(len(body))})
        if moment == "reading":
            with connection.getresponse() as response:
                assert response.status == 200 and response.read(400)
        elif moment == "waiting":
            time.sleep(0.01)
        connection.close()


def settled_metrics(server: Server) -> dict[str, float]:
    for _ in range(100):
        metrics = server.metrics()
        if metrics["requests_processing"] == metrics["requests_deferred"] == 0:
            return metrics
        time.sleep(0.05)
    raise AssertionError("work is left that no client waits for")


def check_mixed_load(wanted: dict[Call, Any]) -> None:
    with serving(*TASK, "--queue", "256") as server, ThreadPoolExecutor(CLIENTS) as clients:
        load, kinds, memory, start = Load(server, wanted), Counter[str](), [], time.monotonic()
        for first in range(0, REQUESTS, REQUESTS // ROUNDS):
            kinds.update(clients.map(load.one, range(first, first + REQUESTS // ROUNDS)))
            memory.append(round(server.resident_mib(), 1))
        metrics, seconds = settled_metrics(server), time.monotonic() - start
    print(f"{dict(kinds)} in {seconds:.0f} s; resident MiB after each round: {memory}")
    assert kinds.total() == REQUESTS and len(set(load.ids)) == len(load.ids), "a reply came twice"
    assert not [name for name in metrics if 'status="5' in name], metrics
    assert metrics["requests_cancelled_total"] >= kinds["dropped"] / 3 and metrics["constraints_kept"] <= 512, metrics
    assert statistics.median(memory[-3:]) - statistics.median(memory[9:12]) < MOST_GROWTH_MIB, memory


def check_overload(wanted: dict[Call, Any]) -> None:
    """Requests come at a fixed rate, far above what is served, so with no limit the waits would keep growing."""
    queue, count, seconds_apart = 16, 1500, 0.004
    slow = call(CHAT, {"messages": HELLO, "grammar": "root ::= [a-z]{300}"})

    def timed(port: int) -> tuple[int, float]:
        connection, start = connect(port), time.monotonic()
        reply = send(connection, slow)
        connection.close()
        assert reply.essence == alone if reply.status == 200 else (reply.status, reply.retry_after) == (429, "1"), reply
        return reply.status, time.monotonic() - start

    with serving(*TASK, "--queue", str(queue)) as server, ThreadPoolExecutor(256) as clients:
        alone, sent = send(connect(server.port), slow).essence, []
        for _ in range(count):
            sent.append(clients.submit(timed, server.port))
            time.sleep(seconds_apart)
        waits = [wait for status, wait in (reply.result() for reply in sent) if status == 200]
        good, essence = next(iter(wanted.items()))
        assert send(connect(server.port), good).essence == essence, "it did not recover"
    early, late = (statistics.median(half) for half in (waits[: len(waits) // 2], waits[len(waits) // 2 :]))
    print(f"overload: {len(waits)} of {count} accepted; median wait {early:.2f} s at first and {late:.2f} s at last")
    # A queue that grew steadily would give 3.
    assert 2 * queue < len(waits) < count / 2 and late < 2 * early


def main() -> None:
    with serving(*TASK) as server:
        wanted = answered_alone(server.port, 600)
    check_mixed_load(wanted)
    check_overload(wanted)
    print("ok: the server under load")


if __name__ == "__main__":
    main()
