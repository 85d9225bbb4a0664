"""Starts the real binary on a free port of this machine."""

import os
import subprocess
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BINARY = ROOT / "target" / "release" / "trieage"
TINY_MODEL = str(ROOT / "tests" / "fixtures" / "tiny-qwen2")

# No client of these checks may go through a proxy.
os.environ["NO_PROXY"] = os.environ["no_proxy"] = "127.0.0.1,localhost"


@dataclass
class Server:
    process: subprocess.Popen[str]
    port: int

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def metrics(self) -> dict[str, float]:
        with urllib.request.urlopen(f"{self.url}/metrics") as reply:
            lines = [line.rsplit(" ", 1) for line in reply.read().decode().splitlines() if not line.startswith("#")]
        return {name.removeprefix("trieage_"): float(value) for name, value in lines}

    def resident_mib(self) -> float:
        pages = int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


@contextmanager
def serving(*arguments: str, model: str = TINY_MODEL, key: str | None = None) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as cache:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("TRIEAGE_")}
        environment |= {"TRIEAGE_CACHE": cache} | ({"TRIEAGE_API_KEY": key} if key else {})
        command = [str(BINARY), "serve", "--port", "0", "--device", "cpu", "--model", model, *arguments]
        with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
            try:
                assert process.stderr
                log = [process.stderr.readline()]
                while log[-1] not in ("Ready.\n", ""):
                    log.append(process.stderr.readline())
                assert log[-1], f"the server ended:\n{''.join(log)}"
                yield Server(process, int(log[0].rpartition(":")[2]))
            finally:
                process.kill()
