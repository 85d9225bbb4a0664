"""trieage's own times. Results are stamped as they leave the binary, so its loading is not timed."""

import json
from pathlib import Path

from .setting import Arguments, Json, Setting
from .task import LABELS


def profile(setting: Setting) -> Json:
    found: Json = json.loads("".join(setting.trieage("profile", "--json", "--model", setting.model).succeeded().lines))
    setting.keeps_time = found["device"]["keeps_time"]
    return found


def greedy(setting: Setting) -> Json:
    return alone_and_in_bulk(setting, "--decode", "greedy", *setting.task_options)


def fitted(setting: Setting) -> Json:
    labelled, head = setting.tickets_file(len(LABELS)), setting.folder / "model.head"
    fit = setting.trieage(
        "fit", labelled, "-o", head, "--overwrite", "--model", setting.model, *setting.task_options
    ).succeeded()
    # A fit chooses how many layers its pass runs, and says so.
    return {"fit": fit.stderr.strip(), **alone_and_in_bulk(setting, "--decode", "fitted", "--head", head)}


def quantised(setting: Setting) -> Json:
    timed, margin = setting.size.alone // 4, setting.size.alone_margin
    options = ["--decode", "greedy", "--batch", "1", *setting.task_options]
    alone_ms = 1e3 * seconds_a_ticket(setting, setting.quantised_model, timed, margin, options)
    found = {"file_bytes": setting.quantised_model.stat().st_size, "tickets_alone": timed}
    return {**found, **({"alone_ms": alone_ms} if setting.keeps_time else {})}


def alone_and_in_bulk(setting: Setting, *options: str | Path) -> Json:
    size, model = setting.size, setting.model
    times = {
        "alone_ms": 1e3 * seconds_a_ticket(setting, model, size.alone, size.alone_margin, [*options, "--batch", "1"]),
        "bulk_tickets_per_s": 1 / seconds_a_ticket(setting, model, size.bulk, size.bulk_margin, options),
    }
    return {"tickets_alone": size.alone, "tickets_in_bulk": size.bulk, **(times if setting.keeps_time else {})}


def seconds_a_ticket(setting: Setting, model: Path, timed: int, margin: int, options: Arguments) -> float:
    """The margins warm up, and leave as much work in flight at the end as there was at the start."""
    arrivals = setting.classify(model, timed + 2 * margin, *options).arrivals
    return (arrivals[margin + timed - 1] - arrivals[margin - 1]) / timed
