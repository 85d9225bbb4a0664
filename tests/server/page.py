"""The page at `/` in Chromium. With a folder as its argument, it leaves screenshots there."""

import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright
from running import Server, serving

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
MARKUP = "<img src=x onerror='window.ran=1'>"


def classify(page: Page, text: str) -> None:
    page.fill("textarea", text)
    with page.expect_response("**/v1/explain"):
        page.click("button")
    expect(page.locator("button")).to_be_enabled()


def check_answer(page: Page, server: Server) -> None:
    text = "My P02 shows a blank screen, and I need it tomorrow."
    page.goto(server.url)
    classify(page, text)
    row = page.request.post(f"{server.url}/v1/classify", data={"text": text}).json()
    assert page.inner_text("#raw") == row["raw"] and page.inner_text("#action") == row["action"]
    assert "".join(page.locator("#path .forced, #path .chosen span").all_text_contents()) == row["raw"]
    assert page.locator(".field h3").all_text_contents() == list(row["output"])
    assert page.locator(".field .chosen span").all_text_contents() == list(row["output"].values())
    for field in page.locator(".field").all():
        shown = [float(share.rstrip("%")) for share in field.locator("small").all_text_contents()]
        assert abs(sum(shown) - 100) < 0.3, shown
    for width in (360, 1100):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width, f"it scrolls sideways at {width} px"
        for folder in sys.argv[1:]:
            page.screenshot(path=Path(folder, f"page-{server.port}-{width}.png"), full_page=True)
    classify(page, "   ")
    assert "empty" in page.inner_text("#error") and page.locator("main").is_hidden()


def check_markup_stays_text_behind_a_key(page: Page) -> None:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        properties = {MARKUP: {"enum": [f"{MARKUP}a", f"<b>{MARKUP}"]}}
        json.dump({"type": "object", "properties": properties, "required": [MARKUP]}, file)
        file.flush()
        with serving("--schema", file.name, key="secret") as server:
            page.goto(server.url)
            classify(page, MARKUP)
            assert "needs its API key" in page.inner_text("#error")
            page.fill("input", "secret")
            classify(page, MARKUP)
    assert page.inner_text(".field h3") == MARKUP and MARKUP in page.inner_text("#raw")
    assert page.locator("img, b").count() == 0 and page.evaluate("window.ran") is None


def check_another_origin_is_refused(page: Page) -> None:
    with serving() as other, serving("--task", "tickets") as server:
        # A page with no policy of its own, which sends the kind of POST that needs no preflight.
        page.goto(f"{other.url}/health")
        post = "url => fetch(url, {method: 'POST', mode: 'no-cors', body: JSON.stringify({text: 'Hi'})})"
        page.evaluate(post, f"{server.url}/v1/classify")
        metrics = server.metrics()
    assert metrics['requests_total{route="/v1/classify",status="403"}'] == 1 and metrics["passes_total"] == 0


def main() -> None:
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if chromium is None:
        sys.exit("error: there is no chromium on PATH; install it, or name it in CHROMIUM")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page()
        requests: list[str] = []
        errors: list[str] = []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error.message))
        # A request that the page's own policy blocks shows only here.
        page.on("console", lambda message: errors.append(message.text))
        for decode in ("fitted", "greedy"):
            with serving("--task", "tickets", "--decode", decode) as server:
                check_answer(page, server)
        check_markup_stays_text_behind_a_key(page)
        assert all(re.fullmatch(r"http://127\.0\.0\.1:\d+/(v1/explain)?", url) for url in requests), requests
        assert all(re.search("status of 40[01]", error) for error in errors), errors
        check_another_origin_is_refused(page)
    print("ok: the server's page in Chromium")


if __name__ == "__main__":
    main()
