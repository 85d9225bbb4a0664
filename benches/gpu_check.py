"""Checks trieage on a card, times it beside its peers, and writes one JSON file. See docs/gpu-check.md."""

import argparse
import json
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import torch
import transformers
from gpu import accuracy, peers, sanitizer, speed, table
from gpu.setting import FULL, TINY, Json, Setting, Skipped

# In this order, a peer that leaves PyTorch's CUDA context broken, or a slow sanitizer, costs no figure of trieage's.
STAGES: dict[str, Callable[[Setting], Json]] = {
    "doctor": accuracy.doctor,
    "logits": accuracy.logits,
    "answers": accuracy.answers,
    "profile": speed.profile,
    "greedy": speed.greedy,
    "fitted": speed.fitted,
    "quantised": speed.quantised,
    "cublas": peers.cublas,
    "transformers": peers.static_cache,
    "memcheck": lambda setting: sanitizer.check(setting, "memcheck"),
    "racecheck": lambda setting: sanitizer.check(setting, "racecheck"),
}


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=Path("target/release/trieage"), help="default: %(default)s")
    parser.add_argument("--tokenizer", type=Path, required=True, help="a tokenizer.json of Qwen2.5 or SmolLM2")
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"), help="a new file; default: %(default)s")
    parser.add_argument("--sanitizer", default="compute-sanitizer", help="its name or path; default: %(default)s")
    parser.add_argument(
        "--rehearse", choices=["cuda", "cpu"], help="a tiny run, with trieage on this device and PyTorch on the CPU"
    )
    args = parser.parse_args()
    for path in (args.binary, args.tokenizer):
        if not path.is_file():
            parser.error(f"there is no file {path}")
    try:
        args.out.touch(exist_ok=False)
    except OSError as error:
        parser.error(f"cannot create {args.out} ({error.strerror}); give --out a new file")
    return args


def run_stage(stage: Callable[[Setting], Json], setting: Setting) -> Json:
    """A stage fails by raising, or by returning its figures with an `error`."""
    start = time.monotonic()
    try:
        setting.seconds_left()
        with torch.no_grad():
            found = stage(setting)
        result = {"status": "failed" if "error" in found else "passed", **found}
    except Skipped as reason:
        result = {"status": "skipped", "reason": str(reason)}
    except Exception as error:  # noqa: BLE001 - whatever went wrong, the later stages still run
        result = {"status": "failed", "error": f"{type(error).__name__}: {error}", "traceback": traceback.format_exc()}
    return {**result, "stage_seconds": round(time.monotonic() - start, 1)}


def main() -> int:
    args = arguments()
    stages: dict[str, Json] = {}
    report: Json = {
        "rehearsal": args.rehearse is not None,
        "versions": {"torch": torch.__version__, "transformers": transformers.__version__},
        "table": [],
        "stages": stages,
    }
    with tempfile.TemporaryDirectory(prefix="trieage-gpu-check-") as folder:
        setting = Setting(
            binary=args.binary.resolve(),
            tokenizer=args.tokenizer,
            sanitizer=args.sanitizer,
            folder=Path(folder),
            size=TINY if args.rehearse else FULL,
            device=args.rehearse or "cuda",
            torch_device="cpu" if args.rehearse else "cuda",
        )
        for name, stage in STAGES.items():
            print(f"{name:14}", end="", file=sys.stderr, flush=True)
            result = stages[name] = run_stage(stage, setting)
            note = str(result.get("error", result.get("reason", ""))).partition("\n")[0]
            print(f"{result['status']:8}{result['stage_seconds']:6.1f} s  {note}".rstrip(), file=sys.stderr)
            report["table"] = table.rows(stages, has_targets=not args.rehearse)
            # After every stage, so that a crash loses only the stages after it.
            args.out.write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")

    heading = "A rehearsal at a tiny size, which says nothing of a card's speed.\n" if args.rehearse else ""
    print(f"\n{heading}{table.text(report['table'])}\n\nWrote {args.out}")
    return int(any(result["status"] == "failed" for result in stages.values()))


if __name__ == "__main__":
    sys.exit(main())
