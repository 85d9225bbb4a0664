"""Runs examples/ray_job.py on a local Ray, and kills a worker and then a trieage process midway."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.parquet
import ray

# isort: split
import psutil  # Ray's own copy, which importing it puts on the path

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
BINARY = ROOT / "target" / "release" / "trieage"
OPTIONS = ["--model", str(FIXTURES / "tiny-qwen2"), "--schema", str(FIXTURES / "schema.json")]
FILES, TICKETS_A_FILE = 16, 2000


def stay_local(home: Path) -> None:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Makes Ray take loopback for its address, in place of asking for a route to the outside.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    # Even with usage stats off, Ray asks the cloud providers' metadata servers unless it finds this file.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ["HOME"] = str(home)


def at_work(job: subprocess.Popen[bytes], spared: set[int]) -> psutil.Process:
    """One of the job's trieage processes, once it has answered a few hundred tickets."""
    while job.poll() is None:
        for process in psutil.Process(job.pid).children(recursive=True):
            try:
                if (
                    process.name() == "trieage"
                    and process.pid not in spared
                    and process.io_counters().write_chars > 1e5
                ):
                    return process
            except psutil.Error:
                continue
        time.sleep(0.05)
    sys.exit("error: the job ended before anything could be killed")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        stay_local(folder)
        (folder / "tickets").mkdir()
        everything = ""
        for file in range(FILES):
            numbers = range(file * TICKETS_A_FILE, (file + 1) * TICKETS_A_FILE)
            texts = {f"{n:07}": f"Parcel {n} é\nis late." if n % 1000 else " " for n in numbers}
            lines = "".join(json.dumps({"id": key, "text": text}) + "\n" for key, text in texts.items())
            (folder / "tickets" / f"{file}.jsonl").write_text(lines)
            everything += lines

        # Four CPUs are claimed whatever the machine has: two for the workers, and the rest to read and write.
        start = "import ray, runpy, sys; ray.init('local', num_cpus=4, include_dashboard=False); del sys.argv[0]; "
        command = [sys.executable, "-c", start + "runpy.run_path(sys.argv[0], run_name='__main__')"]
        command += [str(ROOT / "examples" / "ray_job.py"), f"{name}/tickets", f"{name}/answers", "--", *OPTIONS]
        settings = {"PATH": f"{BINARY.parent}{os.pathsep}{os.environ['PATH']}", "RAY_TMPDIR": name}
        with subprocess.Popen(command, env={**os.environ, **settings}) as job:
            orphan = at_work(job, set())
            worker = orphan.parent()
            assert "Trieage" in " ".join(worker.cmdline()), worker.cmdline()
            worker.kill()
            at_work(job, {orphan.pid}).kill()
        assert job.returncode == 0, "the job failed"
        assert not orphan.is_running() or orphan.status() == psutil.STATUS_ZOMBIE, "a process outlived its worker"

        got = pyarrow.parquet.read_table(folder / "answers").sort_by("id").to_pylist()
        alone = [str(BINARY), "classify", "-", "--device", "cpu", *OPTIONS]
        lines = subprocess.run(alone, input=everything, capture_output=True, text=True, check=False).stdout
        want = [json.loads(line) for line in lines.splitlines()]
        assert len(got) == len(want) == FILES * TICKETS_A_FILE, f"{len(got)} answers"
        for row, result in zip(got, want, strict=True):
            found = json.loads(row["result"])
            assert (row["id"], row["action"]) == (result["id"], result["action"])
            assert all(found.get(key) == result.get(key) for key in ("id", "raw", "text_hash")), row
    print(f"ok: Ray {ray.__version__} answered {len(got)} tickets once each, with a worker and a process killed")


if __name__ == "__main__":
    main()
