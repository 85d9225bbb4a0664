"""trieage's own times. Results are stamped as they leave the binary, so its loading is not timed."""

import json
from pathlib import Path

from .setting import Json, Setting
from .task import LABELS


def profile(setting: Setting) -> Json:
    found: Json = json.loads("".join(setting.trieage("profile", "--json", "--model", setting.model).succeeded().lines))
    setting.keeps_time = found["device"]["keeps_time"]
    return found


def greedy(setting: Setting) -> Json:
    return alone_and_in_bulk(setting, "--decode", "greedy", *setting.task_options)


def fitted(setting: Setting) -> Json:
    labelled, head = setting.tickets_file(len(LABELS)), setting.folder / "model.head"
    fit = setting.trieage("fit", labelled, "-o", head, "--model", setting.model, *setting.task_options).succeeded()
    # A fit chooses how many layers its pass runs, and says so.
    return {"fit": fit.stderr.strip(), **alone_and_in_bulk(setting, "--decode", "fitted", "--head", head)}


def alone_and_in_bulk(setting: Setting, *options: str | Path) -> Json:
    def seconds_a_ticket(timed: int, margin: int, *batch: str) -> float:
        """The margins warm up, and leave as much work in flight at the end as there was at the start."""
        arrivals = setting.classify(timed + 2 * margin, *options, *batch).arrivals
        return (arrivals[margin + timed - 1] - arrivals[margin - 1]) / timed

    size = setting.size
    times = {
        "alone_ms": 1e3 * seconds_a_ticket(size.alone, size.alone_margin, "--batch", "1"),
        "bulk_tickets_per_s": 1 / seconds_a_ticket(size.bulk, size.bulk_margin),
    }
    return {"tickets_alone": size.alone, "tickets_in_bulk": size.bulk, **(times if setting.keeps_time else {})}
