"""The HTML report, opened from a local file in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert executable, "these tests need Chromium on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=OFFLINE)


@pytest.fixture
def view(browser, tool, tmp_path):
    """Compares two paths, and returns the open page and the JSON report."""
    path = tmp_path / "report.html"
    page, requests, complaints = browser.new_page(viewport={"width": 1280, "height": 900}), [], []
    page.on("request", lambda request: requests.append(request.url.partition("#")[0]))
    # The page's policy would block a request before it is made, and say so on the console.
    page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error.stack))

    def opened(reference, candidate, *flags):
        report = tool.compare(reference, candidate, "--html", path, *flags)
        assert path.stat().st_size < 10_000_000
        page.goto(path.as_uri())
        assert page.text_content("#verdict .badge") == report["verdict"]
        return page, report

    yield opened
    page.close()
    assert (set(requests), complaints) == ({path.as_uri()}, [])
