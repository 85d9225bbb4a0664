"""Two replicas behind nginx with the shipped configuration. One is killed under load, and no request is lost."""

import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from running import ROOT, serving
from traffic import answered_alone, connect, send

CLIENTS, CALLS_EACH = 16, 60
TASK = ("--task", "tickets", "--threads", "1")


@contextmanager
def nginx(site: str, replicas: list[int]) -> Iterator[int]:
    """Runs `site` with only its ports changed, and gives the one that it listens on."""
    program = shutil.which("nginx") or shutil.which("/usr/sbin/nginx") or sys.exit("error: nginx is not installed")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    for shipped, here in zip((8080, 8081, 8082), (port, *replicas), strict=True):
        site = site.replace(f"127.0.0.1:{shipped}", f"127.0.0.1:{here}")
    with tempfile.TemporaryDirectory() as folder:
        paths = "".join(
            f"{kind}_temp_path {folder}/{kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        whole = f"daemon off; pid {folder}/pid; events {{}} http {{ access_log off; {paths}\n{site} }}"
        Path(folder, "nginx.conf").write_text(whole)
        with subprocess.Popen([program, "-p", folder, "-e", f"{folder}/log", "-c", "nginx.conf"]) as process:
            try:
                while not Path(folder, "pid").exists():
                    assert process.poll() is None, "nginx refused the configuration"
                    time.sleep(0.02)
                yield port
            finally:
                process.terminate()


def lost_requests(site: str) -> int:
    with serving(*TASK) as doomed, serving(*TASK) as other, nginx(site, [doomed.port, other.port]) as port:
        wanted = answered_alone(other.port, 100)
        streamed = next(call for call in wanted if call.streams)
        assert send(connect(port), streamed).essence == wanted[streamed]
        calls = [call for call in wanted if not call.streams]

        def client(seed: int) -> int:
            connection, chosen = connect(port), random.Random(seed).choices(calls, k=CALLS_EACH)
            return sum(send(connection, call).essence != wanted[call] for call in chosen)

        with ThreadPoolExecutor(CLIENTS) as clients:
            lost = [clients.submit(client, seed) for seed in range(CLIENTS)]
            while (seen := doomed.metrics())["request_seconds_count"] < 100 or seen["requests_processing"] < 3:
                assert not all(count.done() for count in lost), "the replica was never busy"
                time.sleep(0.005)
            doomed.process.kill()
            return sum(count.result() for count in lost)


def main() -> None:
    site = (ROOT / "deploy" / "nginx.conf").read_text()
    assert lost_requests(site) == 0
    # The same run must lose some when nginx may not send a POST again, or it shows nothing.
    without = lost_requests(site.replace(" non_idempotent;", ";"))
    assert without > 0, "no request was in flight when the replica was killed"
    print(f"ok: none of {CLIENTS * CALLS_EACH} requests lost with a replica killed; {without} without non_idempotent")


if __name__ == "__main__":
    main()
