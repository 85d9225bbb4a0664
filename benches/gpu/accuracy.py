"""Whether the card's numbers are right: against trieage's CPU back end, and against transformers in f32."""

from typing import Any

import torch
from safetensors.torch import load_file

from .setting import Json, Setting

# Of the spread of a position's logits, as in `doctor`. A wrong kernel leaves them with little in common.
TOLERANCE = 0.05


def doctor(setting: Setting) -> Json:
    return {"output": [line.rstrip() for line in setting.trieage("doctor").succeeded().lines]}


def logits_of(model: Any, tokens: list[int]) -> torch.Tensor:
    found: torch.Tensor = model(torch.tensor([tokens], device=model.device), use_cache=False).logits[0]
    return found.float()


def worst_error(got: torch.Tensor, want: torch.Tensor) -> float:
    """Over all positions, the root mean square of the errors over the spread of the logits."""
    errors = (got.to(want.device) - want).square().mean(dim=1).sqrt() / want.std(dim=1)
    # JSON has no NaN.
    return float(errors.nan_to_num(nan=torch.finfo(errors.dtype).max).max())


def logits(setting: Setting) -> Json:
    """Every logit at every position of one prompt and its answer."""
    task, path = setting.task, setting.folder / "logits.safetensors"
    [ticket] = task.tickets(1)
    options = ["--model", setting.model, *setting.task_options]
    setting.trieage("inspect", "--text", ticket, "--dump", path, *options).succeeded()
    dump = load_file(path)
    tokens, prompt = dump["token_ids"].tolist(), task.prefix + task.rest(ticket)
    if tokens[: len(prompt)] != prompt:
        raise RuntimeError(f"the prompt's tokens differ from the tokenizers library's\ngot {tokens}\nwant {prompt}")

    want = logits_of(setting.reference, tokens)
    error = worst_error(dump["logits"], want)
    found: Json = {
        "prefix_tokens": len(task.prefix),
        "positions": len(tokens),
        "worst_error": error,
        "tolerance": TOLERANCE,
        "worst_error_of_transformers_bf16": worst_error(logits_of(setting.peer, tokens), want),
    }
    if error > TOLERANCE:
        found["error"] = f"the logits are off by {error:.3g} of their spread, and at most {TOLERANCE} is allowed"
    return found


def answers(setting: Setting) -> Json:
    options = ["--decode", "greedy", *setting.task_options]
    given = setting.classify(setting.model, setting.size.compared_tickets, *options).answers()
    # Each of the two logits at a fork may be off.
    return judge(setting, given, tie=2 * TOLERANCE)


def judge(setting: Setting, given: list[str], tie: float) -> Json:
    """Puts the first tickets' answers through the reference. Each token must be within `tie` of the best allowed."""
    task, shortfalls = setting.task, []
    for ticket, answer in zip(task.tickets(len(given)), given, strict=True):
        tokens = task.answers[answer]
        rows = logits_of(setting.reference, task.prefix + task.rest(ticket) + tokens[:-1])[-len(tokens) :].cpu()
        gaps = [(row[task.allowed(tokens[:at])].max() - row[tokens[at]]) / row.std() for at, row in enumerate(rows)]
        shortfalls.append(float(torch.stack(gaps).max()))

    same, tied = shortfalls.count(0.0), sum(0 < shortfall <= tie for shortfall in shortfalls)
    found: Json = {"compared": len(given), "distinct_answers": len(set(given)), "same": same, "tied": tied, "tie": tie}
    if wrong := len(given) - same - tied:
        found["error"] = f"{wrong} of {len(given)} answers are not what transformers chooses in f32"
    return found
