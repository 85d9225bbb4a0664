"""Runs a command, and prints its times, peak memory and lines as JSON: watch.py COMMAND [ARGUMENT ...]

This is a process of its own because Linux starts a child's peak at its parent's, and the harness holds a model.
"""

import json
import resource
import subprocess
import sys
import time


def main() -> int:
    start = time.perf_counter()
    with subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE, encoding="utf-8") as process:
        assert process.stdout
        text = process.stdout.readline()
        first_line = time.perf_counter() - start
        text += process.stdout.read()
    seconds, peak_bytes = time.perf_counter() - start, 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(json.dumps({"seconds": seconds, "first_line": first_line, "peak_bytes": peak_bytes, "text": text}))
    # A free answer may fail, which gives status 3; each row is judged by the caller.
    return 0 if process.returncode == 3 else process.returncode


if __name__ == "__main__":
    sys.exit(main())
