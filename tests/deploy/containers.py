"""Checks the Dockerfile and the compose files with no Docker engine.

Docker's own parsers read them. Each service's command then runs on this machine's binary under bubblewrap, with the
image's settings and the service's confinement. With --build, that binary comes from the build stage's command, run on
the files that .dockerignore lets through, with CUDA 12's nvcc.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import dockerfile

ROOT = Path(__file__).resolve().parents[2]
SETTINGS = {"TRIEAGE_MODEL": "HuggingFaceTB/SmolLM2-135M-Instruct", "TRIEAGE_API_KEY": "a-key-for-this-check-only"}
Json = dict[str, Any]
Stage = list[tuple[str, tuple[str, ...]]]


def stages() -> list[Stage]:
    found: list[Stage] = []
    for command in dockerfile.parse_file(str(ROOT / "Dockerfile")):
        assert command.cmd.lower() in dockerfile.all_cmds(), f"line {command.start_line}: {command.cmd}"
        found += [[]] if command.cmd == "FROM" else []
        found[-1].append((command.cmd, command.value))
    return found


def compose(*files: str, **variables: str) -> Json:
    command = ["docker-compose", *(f"--file={file}" for file in files), "--profile=once", "config", "--format=json"]
    env = {**os.environ, **SETTINGS, **variables}
    config: Json = json.loads(subprocess.run(command, cwd=ROOT, env=env, check=True, stdout=subprocess.PIPE).stdout)
    return config


def check_confinement(config: Json, cards: list[list[str]]) -> None:
    assert config["services"].keys() == {"fetch", "experiment", "serve"}
    for name, service in config["services"].items():
        assert service["read_only"] and service["cap_drop"] == ["ALL"] and "cap_add" not in service, name
        assert service["security_opt"] == ["no-new-privileges:true"], name
        resources = service["deploy"]["resources"]
        assert int(resources["limits"]["memory"]) > 0 and resources["limits"]["pids"] > 0, name
        devices = resources.get("reservations", {}).get("devices", [])
        assert [device["device_ids"] for device in devices] == ([] if name == "fetch" else cards), name
        assert reaches_outside(config, name) == (name == "fetch"), name


def reaches_outside(config: Json, name: str) -> bool:
    service = config["services"][name]
    networks = [] if service.get("network_mode") == "none" else service["networks"]
    return any(not config["networks"][network].get("internal") for network in networks)


def build(stage: Stage, folder: Path) -> Path:
    for line in (ROOT / ".dockerignore").read_text().splitlines():
        if line.startswith("!"):
            source, copy = ROOT / line[1:], folder / line[1:]
            copy.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(source, copy)
            elif source.exists():
                shutil.copy(source, copy)
    nvcc = subprocess.check_output([ROOT / "scripts" / "install-nvcc", "--cuda", "12.4"], text=True).strip()
    for _, (command,) in (step for step in stage if step[0] == "RUN"):
        subprocess.run(command, shell=True, cwd=folder, env={**os.environ, "NVCC": nvcc}, check=True)
    return folder / "target" / "release" / "trieage"


def run_confined(config: Json, name: str, image: Stage, binary: Path, volumes: Path, script: str = 'exec "$@"') -> str:
    """Runs `script` with the service's command line as its arguments."""
    service, last = config["services"][name], dict(image)
    command = ["bwrap", "--unshare-user", "--unshare-pid", "--die-with-parent", "--cap-drop", "ALL"]
    command += ["--uid", last["USER"][0].split(":")[0], "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    for system in ("/usr", "/bin", "/lib", "/lib64", "/etc", "/sys"):
        command += ["--ro-bind-try", system, system]
    command += ["--ro-bind", str(binary), "/opt/trieage", "--dir", last["WORKDIR"][0], "--chdir", last["WORKDIR"][0]]
    for volume in service["volumes"]:
        (volumes / volume["source"]).mkdir(exist_ok=True)
        command += [
            "--ro-bind" if volume.get("read_only") else "--bind",
            str(volumes / volume["source"]),
            volume["target"],
        ]
    command += ["--remount-ro", "/", *([] if reaches_outside(config, name) else ["--unshare-net"])]

    # Only a download needs this machine's own settings, such as a proxy.
    env = dict(os.environ) if reaches_outside(config, name) else {}
    env.pop("HF_HUB_CACHE", None)
    env.update(zip(last["ENV"][::2], last["ENV"][1::2], strict=True))
    env.update({key: value for key, value in service["environment"].items() if value is not None})
    env["PATH"] = f"/opt:{os.environ['PATH']}"
    command += ["bash", "-euc", script, "bash", *(service.get("entrypoint") or last["ENTRYPOINT"]), *service["command"]]
    return subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE, text=True, timeout=1200).stdout


def serve_and_ask(service: Json) -> str:
    health = shlex.join(service["healthcheck"]["test"][1:])
    ask = """curl -sS 127.0.0.1:8080/v1/classify --json '{"text": "I was charged twice."}'"""
    return f"""
        if {health} 2>/dev/null; then echo "healthy with no server" >&2; exit 1; fi
        "$@" & server=$!
        until {health} 2>/dev/null; do kill -0 $server; sleep 0.5; done
        [[ $({ask} -o /dev/null -w '%{{http_code}}') == 401 ]]
        {ask} --fail -H "Authorization: Bearer $TRIEAGE_API_KEY"
        kill $server; wait $server"""


def main() -> None:
    *_, building, image = stages()
    assert building[0][1][0].startswith("nvidia/cuda:12.") and dict(image)["USER"][0].split(":")[0] not in ("0", "root")
    check_confinement(compose("compose.yaml", TRIEAGE_GPU="3"), [["3"]])
    config = compose("compose.yaml", "compose.cpu.yaml")
    check_confinement(config, [])

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        binary = build(building, folder / "source") if "--build" in sys.argv else ROOT / "target/release/trieage"
        assert run_confined(config, "fetch", image, binary, folder).startswith("/models/")
        answer = run_confined(config, "serve", image, binary, folder, serve_and_ask(config["services"]["serve"]))
        assert json.loads(answer)["output"]["category"] == "billing", answer
        run_confined(config, "experiment", image, binary, folder)
        assert list(folder.glob("data/runs/*/report.html"))
    print("ok: the Dockerfile and compose files parse, and each service's command runs under its confinement")


if __name__ == "__main__":
    main()
