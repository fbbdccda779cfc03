import shutil
import time
from types import SimpleNamespace

import pytest

from tests.report.made_up import export_nothing
from tests.report.reading import ALL_DRAWN


@pytest.fixture(scope="module")
def open_page():
    sync_api = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("no chromium on PATH")
    faults = []
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])

        def open_page(folder, width=1366, height=768, **device):
            viewport = {"width": width, "height": height}
            page = browser.new_page(viewport=viewport, offline=True, **device)
            page.set_default_timeout(180_000)  # the machine may be busy
            page.on("pageerror", faults.append)
            page.on("request", lambda r: r.url.startswith(("file:", "data:")) or faults.append(r))
            page.goto((folder / "report.html").as_uri())
            page.wait_for_function(ALL_DRAWN, polling=200)
            return page

        yield open_page
    assert not faults


@pytest.fixture
def no_exports(monkeypatch):
    monkeypatch.setattr("chesslm.report.page.export", export_nothing)


@pytest.fixture
def watch(chesslm, monkeypatch, no_exports):
    """Run `report watch=true`. Each of its pauses runs `meanwhile` to its next yield."""

    def run(meanwhile, **keys):
        def pause(seconds):
            if next(meanwhile, "ended") == "ended":
                raise KeyboardInterrupt

        clock = SimpleNamespace(sleep=pause, monotonic=time.monotonic, time=time.time)
        monkeypatch.setattr("chesslm.store.watching.time", clock)
        chesslm("report", watch=True, **keys)

    return run
