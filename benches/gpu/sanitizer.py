"""Runs every kernel under NVIDIA's compute-sanitizer, on small models because it is many times slower."""

import os
import shutil
from pathlib import Path

from .setting import Arguments, Json, Setting, Skipped

TICKETS = 12


def check(setting: Setting, tool: str) -> Json:
    if setting.device != "cuda" or not setting.keeps_time:
        if "error" in (bare := run_commands(setting, tool, under=[])):
            return bare
        raise Skipped("compute-sanitizer needs a real card; its commands ran without it")
    program = shutil.which(setting.sanitizer, path=os.pathsep.join([*os.get_exec_path(), "/usr/local/cuda/bin"]))
    if program is None:
        raise Skipped(f"there is no {setting.sanitizer}; it comes with the CUDA toolkit, and --sanitizer names it")
    return run_commands(setting, tool, under=[Path(program).absolute(), "--tool", tool, "--error-exitcode", "9"])


def run_commands(setting: Setting, tool: str, under: Arguments) -> Json:
    tickets, head = setting.tickets_file(TICKETS), f"{tool}.head"
    model: Arguments = ["--model", setting.small_model]
    commands: dict[str, Arguments] = {
        "greedy": ["classify", tickets, "--decode", "greedy", *model, *setting.task_options],
        "exact": ["classify", tickets, "--decode", "exact", *model, *setting.task_options],
        "fit": ["fit", tickets, "-o", head, "--overwrite", *model, *setting.task_options],
        "fitted": ["classify", tickets, "--head", head, *model],
        "doctor": ["doctor"],
    }
    runs: Json = {}
    for name, arguments in commands.items():
        output = setting.trieage(*arguments, under=under)
        said = [line.rstrip() for line in [*output.lines, *output.stderr.splitlines()] if line.startswith("=========")]
        runs[name] = {"exit_status": output.status, "sanitizer": said[:100], "stderr": output.stderr}
    failed = [name for name, run in runs.items() if run["exit_status"] != 0]
    return {"runs": runs, **({"error": f"{tool} failed or was stopped on: {', '.join(failed)}"} if failed else {})}
