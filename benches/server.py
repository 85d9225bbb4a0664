"""Times `trieage serve` beside Ollama on the same chat requests, and beside `trieage classify` on as many tickets."""

import argparse
import http.client
import json
import math
import os
import random
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from speed.files import HUB_NAMES, ROOT, output_of
from speed.inputs import EVENTS, NAMES, OWNERS, REMARKS, THINGS
from speed.race import Run, race

BINARY = ROOT / "target" / "release" / "trieage"
OLLAMA = ROOT / ".tools" / "ollama" / "bin" / "ollama"
PROMPT = ROOT / "tests" / "fixtures" / "prompt.txt"
SCHEMA = json.loads((ROOT / "data" / "tickets" / "task.json").read_text())["schema"]
MODEL = ["--model", HUB_NAMES["360m"], "--device", "cpu"]
CHATML = "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"

# Tickets a round, by entrant and clients. Ollama gets the first of trieage's, or a run would take a quarter of an hour.
TICKETS = {("trieage", 1): 64, ("Ollama", 1): 10, ("trieage", 16): 192, ("Ollama", 16): 48, ("trieage", 64): 192}
CLI_TICKETS = 192


@dataclass(kw_only=True)
class Served(Run):
    waits: list[float]


def tickets(seed: str, count: int) -> list[str]:
    """A name and a number open each, so that a cache seldom holds more of one than its first token or two."""
    chance = random.Random(seed)
    pick = chance.choice
    openings = (f"{pick(NAMES.split())}{chance.randrange(100)}" for _ in range(count))
    return [f"{opening}: {pick(OWNERS)} {pick(THINGS)} {pick(EVENTS)}. {pick(REMARKS)}" for opening in openings]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return int(free.getsockname()[1])


@contextmanager
def running(command: list[str], port: int, health: str, environment: dict[str, str]) -> Iterator[None]:
    with tempfile.TemporaryFile() as log, subprocess.Popen(command, env=environment, stdout=log, stderr=log) as process:
        try:
            while not is_up(port, health):
                if process.poll() is not None:
                    log.seek(0)
                    raise RuntimeError(f"{command[0]} ended:\n{log.read().decode()}")
                time.sleep(0.1)
            yield
        finally:
            process.terminate()


def is_up(port: int, path: str) -> bool:
    try:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request("GET", path)
        return connection.getresponse().status == 200
    except ConnectionError:
        return False


@contextmanager
def ollama(gguf: Path, threads: int, folder: Path) -> Iterator[int]:
    port = free_port()
    settings = {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1", "OLLAMA_NUM_PARALLEL": "16"}
    environment = os.environ | settings | {"HOME": str(folder), "OLLAMA_MODELS": str(folder / "models")}
    parameters = f"PARAMETER num_thread {threads}\nPARAMETER num_ctx 512\nPARAMETER stop <|im_end|>"
    (folder / "Modelfile").write_text(f'FROM {gguf.resolve()}\nTEMPLATE """{CHATML}"""\n{parameters}\n')
    with running([str(OLLAMA), "serve"], port, "/", environment):
        create = [str(OLLAMA), "create", "tickets", "--file", str(folder / "Modelfile")]
        subprocess.run(create, env=environment, check=True, capture_output=True)
        yield port


def over_http(port: int, clients: int, texts: list[str]) -> Served:
    """Each client keeps a connection, and sends its next ticket as soon as it has an answer."""
    system = {"role": "system", "content": PROMPT.read_text().strip()}
    form = {"type": "json_schema", "json_schema": {"name": "ticket", "strict": True, "schema": SCHEMA}}
    request = {"model": "tickets", "temperature": 0, "max_tokens": 64, "response_format": form}
    bodies = [
        json.dumps(request | {"messages": [system, {"role": "user", "content": text}]}).encode() for text in texts
    ]
    left, replies, waits = iter(enumerate(bodies)), [b""] * len(texts), [0.0] * len(texts)

    def client(_: int) -> None:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        for index, body in left:
            sent = time.perf_counter()
            connection.request("POST", "/v1/chat/completions", body, {"Content-Type": "application/json"})
            replies[index], waits[index] = connection.getresponse().read(), time.perf_counter() - sent

    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(client, range(clients)))
    return Served(time.perf_counter() - start, [answer_in(reply) for reply in replies], waits=waits)


def answer_in(reply: bytes) -> str:
    """The answer in its compact spelling. One that is not valid ends the benchmark."""
    answer = json.loads(json.loads(reply)["choices"][0]["message"]["content"])
    if not all(answer[name] in field["enum"] for name, field in SCHEMA["properties"].items()):
        raise RuntimeError(f"an answer is off the schema: {answer}")
    return json.dumps(answer, separators=(",", ":"))


def by_cli(folder: Path, threads: int, texts: list[str]) -> Run:
    """Less a run with no tickets, so without loading or the instructions."""
    (folder / "schema.json").write_text(json.dumps(SCHEMA))
    task = ["--schema", str(folder / "schema.json"), "--prompt", str(PROMPT), "--threads", str(threads), *MODEL]

    def timed(texts: list[str]) -> tuple[float, list[str]]:
        (folder / "tickets.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        start = time.perf_counter()
        rows = output_of(BINARY, "classify", folder / "tickets.jsonl", *task).splitlines()
        return time.perf_counter() - start, [json.loads(row)["raw"] for row in rows]

    (loading, _), (whole, answers) = timed([]), timed(texts)
    return Run(whole - loading, answers)


def spread(values: list[float], unit: str, places: int = 1) -> str:
    return f"{statistics.median(values):.{places}f}{unit} ({min(values):.{places}f}–{max(values):.{places}f})"


def report(runs: dict[str, list[Run]]) -> None:
    each = {name: [1e3 * run.seconds / len(run.outputs) for run in rounds] for name, rounds in runs.items()}
    print("| Server, clients | Time a ticket | p50 | p99 | Requests |\n|---|---|---|---|---|")
    for name, rounds in runs.items():
        waits = sorted(1e3 * wait for run in rounds if isinstance(run, Served) for wait in run.waits)
        ranks = [f"{waits[math.ceil(share * len(waits)) - 1]:,.0f} ms" if waits else "" for share in (0.5, 0.99)]
        print(f"| {name} | {spread(each[name], ' ms')} | {' | '.join(ranks)} | {len(waits) or ''} |")

    print("\n| trieage's rate over that of | Ratio | Target |\n|---|---|---|")
    for peer, clients, target in [("Ollama, 1", 1, 8), ("Ollama, 16", 16, 10), ("CLI", 16, 0.9), ("CLI", 64, 0.9)]:
        ratios = [theirs / ours for theirs, ours in zip(each[peer], each[f"trieage, {clients}"], strict=True)]
        verdict = "met" if statistics.median(ratios) >= target else "**missed**"
        print(f"| {peer.partition(',')[0]}, at {clients} | {spread(ratios, 'x', 2)} | {target}x, {verdict} |")


def agreement(ours: list[Run], theirs: list[Run]) -> float:
    pairs = [
        pair for one, other in zip(ours, theirs, strict=True) for pair in zip(one.outputs, other.outputs, strict=False)
    ]
    return statistics.mean(one == other for one, other in pairs)


def measure(rounds: int, ports: dict[str, int], cli: Callable[[list[str]], Run]) -> None:
    def texts(round_: int, clients: int, count: int) -> list[str]:
        """New tickets for each round and number of clients. Round 0 warms up, with one for each client."""
        return tickets(f"{round_} {clients}", count if round_ else clients)

    def served(server: str, clients: int, round_: int) -> Run:
        return over_http(ports[server], clients, texts(round_, clients, TICKETS[server, clients]))

    entrants: dict[str, Callable[[int], Run]] = {
        f"{server}, {clients}": partial(served, server, clients) for server, clients in TICKETS
    }
    entrants["CLI"] = lambda round_: cli(texts(round_, 16, CLI_TICKETS))
    runs = race(entrants, 0, range(1, rounds + 1))
    report(runs)
    print(f"\nSame answers as Ollama: {agreement(runs['trieage, 16'], runs['Ollama, 16']):.0%}.")
    if agreement(runs["trieage, 16"], runs["CLI"]) < 1:
        raise RuntimeError("the server's answers are not the CLI's")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gguf", type=Path, help="SmolLM2-360M-Instruct as a GGUF file, for Ollama")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="for both engines")
    options = parser.parse_args()

    port = free_port()
    serve = [str(BINARY), "serve", "--port", str(port), "--threads", str(options.threads), *MODEL]
    environment = {name: value for name, value in os.environ.items() if name != "TRIEAGE_API_KEY"}
    with (
        tempfile.TemporaryDirectory() as folder,
        running(serve, port, "/health", environment),
        ollama(options.gguf, options.threads, Path(folder)) as peer_port,
    ):
        measure(options.rounds, {"trieage": port, "Ollama": peer_port}, partial(by_cli, Path(folder), options.threads))


if __name__ == "__main__":
    main()
