"""Answers tickets on a Ray cluster, with one long-lived trieage process on each worker.

    python examples/ray_job.py tickets/ answers/ --workers 8 --gpus 1 -- --head /shared/queue.head

Tickets are JSON Lines with `id` and `text`. What follows `--` goes to `trieage classify`.
"""

import argparse
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import ray


class Trieage:
    """Loads the model once. If the worker dies, the process ends with its pipe, and Ray sends the batch again."""

    def __init__(self, command: list[str]) -> None:
        self.command = command
        self.start()

    def start(self) -> None:
        self.process = subprocess.Popen(self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __call__(self, batch: pa.Table) -> pa.Table:
        tickets = [json.dumps(ticket) + "\n" for ticket in batch.select(["id", "text"]).to_pylist()]
        try:
            lines = self.ask(tickets)
        except EOFError:
            self.start()
            lines = self.ask(tickets)
        actions = [json.loads(line)["action"] for line in lines]
        return pa.table({"id": batch["id"], "action": actions, "result": lines})

    def ask(self, tickets: list[str]) -> list[str]:
        source, sink = self.process.stdout, self.process.stdin
        assert source and sink
        # A pipe holds little, so answers are read while tickets are still being written.
        with ThreadPoolExecutor(1) as writer:
            writer.submit(sink.write, "".join(tickets).encode())
            writer.submit(sink.flush)
            lines = [source.readline() for _ in tickets]
        if not all(line.endswith(b"\n") for line in lines):
            raise EOFError(f"trieage ended with status {self.process.wait()}; its message is in the worker's log")
        return [line.decode().rstrip() for line in lines]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tickets", help="a file or folder that every machine can read")
    parser.add_argument("answers", help="a new folder for Parquet files of id, action and result")
    parser.add_argument("options", nargs="+", help="the task or head, and other options of `trieage classify`")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--cpus", type=int, default=1, help="for each worker")
    parser.add_argument("--gpus", type=int, default=0, help="for each worker")
    args = parser.parse_intermixed_args()

    device = ["--device", "cuda" if args.gpus else "cpu", "--threads", str(args.cpus)]
    answers = ray.data.read_json(args.tickets).map_batches(
        Trieage,
        fn_constructor_args=[["trieage", "classify", "-", "--format", "json", *device, *args.options]],
        compute=ray.data.ActorPoolStrategy(size=args.workers),
        batch_format="pyarrow",
        batch_size=1024,
        num_cpus=args.cpus,
        num_gpus=args.gpus,
    )
    answers.write_parquet(args.answers, mode=ray.data.SaveMode.ERROR)


if __name__ == "__main__":
    main()
