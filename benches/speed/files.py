"""The programs and models that the cases need. A model is downloaded or converted at its first use, and kept."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
RANDOM_MODEL = "qwen-shape"
HUB_NAMES = {size.lower(): f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B")}


def output_of(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
    if done.returncode != 0:
        last_words = done.stderr.strip().rpartition("\n")[2]
        raise RuntimeError(f"`{' '.join(map(str, command))}` ended with status {done.returncode}: {last_words}")
    return done.stdout


def build() -> dict[str, Path]:
    """The path of each executable, by its target's name."""
    targets = ["--bin", "trieage", "--bench", "library"]
    command = ["cargo", "build", "--release", *targets, "--message-format", "json-render-diagnostics"]
    built = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=False)
    if built.returncode != 0:
        sys.exit("error: the build failed; see above")
    messages = map(json.loads, built.stdout.splitlines())
    return {message["target"]["name"]: Path(message["executable"]) for message in messages if message.get("executable")}


class Files:
    def __init__(self, kept: Path) -> None:
        executables = build()
        self.binary, self.driver, self.kept = executables["trieage"], executables["library"], kept
        kept.mkdir(parents=True, exist_ok=True)

    def name(self, model: str) -> str:
        """What `--model` takes."""
        if model.endswith(".gguf"):
            return model
        return HUB_NAMES.get(model) or str(self.folder(model))

    def folder(self, model: str) -> Path:
        if model == RANDOM_MODEL:
            return self.made(model, Path(__file__).with_name("random_model.py"), self.folder("360m"))
        return Path(output_of(self.binary, "fetch", "--model", HUB_NAMES[model]).strip())

    def weight_bytes(self, model: str) -> int:
        return (self.folder(model) / "model.safetensors").stat().st_size

    def gguf(self, model: str) -> Path:
        if model.endswith(".gguf"):
            return Path(model)
        return self.made(f"{model}.gguf", Path(os.environ["BENCH_PEER_TOOLS"], "to_gguf.py"), self.folder(model))

    def made(self, name: str, script: Path, source: Path) -> Path:
        path, partial = self.kept / name, self.kept / f"{name}.partial"
        if not path.exists():
            print(f"[making {path}]", file=sys.stderr)
            output_of(os.environ["BENCH_CONVERTER_PYTHON"], script, source, partial)
            partial.rename(path)
            os.sync()  # or gigabytes would be written back during the timings that follow
        return path
