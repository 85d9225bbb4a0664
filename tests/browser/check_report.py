"""Runs a small experiment with hostile tickets, and checks its report in Chromium.

    python3 tests/browser/check_report.py [BINARY]

It needs the `playwright` package, and `chromium` on PATH or in CHROMIUM.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

ROOT = Path(__file__).resolve().parents[2]
HOSTILE = '</blockquote><script>window.ran = 1</script><img src="x.png" onerror="window.ran = 2"> &amp; {{ 7 * 7 }}'
TEXTS = [HOSTILE, "A zebra ate my invoice.", "unbroken" * 60, "Where is my parcel?"]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def run_experiment(binary: Path, folder: Path) -> Path:
    """The tiny model's weights are random, so its free answer to every ticket is wrong, and is listed."""
    fixtures = ROOT / "tests" / "fixtures"
    labels = [("billing", "high", "P01"), ("delivery", "low", "P02"), ("technical", "normal", "P03")] * 2
    tests = [
        {
            "text": text,
            "family": "<i>odd</i>",
            "label": {"category": category, "priority": priority, "product": product},
        }
        for text, (category, priority, product) in zip(TEXTS, labels, strict=False)
    ]
    task = {"version": 1, "schema": str(fixtures / "schema.json"), "tests": tests}
    (folder / "task.json").write_text(json.dumps(task))
    model = ["--model", str(fixtures / "tiny-qwen2"), "--device", "cpu"]
    command = [str(binary), "experiment", "--task", "task.json", "--out", "run", *model]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return folder / "run"


def check_ticket_text_stays_text(page: Page) -> None:
    assert page.locator("#wrong blockquote").all_text_contents() == TEXTS
    assert page.evaluate("window.ran") is None, "a ticket's script ran"
    assert page.locator("img, i").count() == 0, "a ticket's markup became an element"


def check_filter(page: Page, run: Path) -> None:
    marks = {mode["mode"]: mode["scores"]["rows"] for mode in json.loads((run / "summary.json").read_text())["modes"]}
    wrong = [(mode, mark) for mode, rows in marks.items() for mark in rows if not mark["exact"]]

    def expect(count: int) -> None:
        assert page.locator(".answer:visible").count() == count
        assert page.locator("#shown").inner_text() == f"{count} of {len(wrong)} wrong answers"

    expect(len(wrong))
    page.select_option("[name=mode]", "greedy")
    expect(sum(mode == "greedy" for mode, _ in wrong))
    page.select_option("[name=fault]", "wrong product")
    expect(sum(mode == "greedy" and "product" in mark["wrong"] for mode, mark in wrong))
    page.select_option("[name=mode]", "")
    page.select_option("[name=fault]", "")
    page.fill("[name=text]", "ZEBRA")
    expect(sum(mark["id"] == 2 for _, mark in wrong))
    assert page.locator("article:visible blockquote").all_text_contents() == [TEXTS[1]]
    page.fill("[name=text]", "in no ticket at all")
    expect(0)
    page.fill("[name=text]", "")


def check_no_sideways_scroll(page: Page) -> None:
    page.evaluate("document.querySelectorAll('details').forEach((details) => { details.open = true; })")
    for width in (380, 800, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        for box in ("html", ".tickets"):
            overflow = page.locator(box).evaluate("(box) => box.scrollWidth - box.clientWidth")
            assert overflow == 0, f"at {width} px, {box} scrolls sideways by {overflow} px"


def main() -> None:
    binary = Path(sys.argv[1]).resolve() if len(sys.argv) > 1 else ROOT / "target" / "release" / "trieage"
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if chromium is None:
        sys.exit("error: there is no chromium on PATH; install it, or name it in CHROMIUM")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        run = run_experiment(binary, Path(folder))
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page()
        requests: list[str] = []
        errors: list[str] = []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error.message))
        # A request that the page's own policy blocks shows only here.
        page.on("console", lambda message: errors.append(message.text))
        report = (run / "report.html").as_uri()
        page.goto(report)
        check_ticket_text_stays_text(page)
        check_filter(page, run)
        check_no_sideways_scroll(page)
        assert requests == [report], f"the report asked for more: {requests}"
        assert not errors, errors
    print("ok: the report in Chromium")


if __name__ == "__main__":
    main()
