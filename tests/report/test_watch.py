import json
import time
from types import SimpleNamespace

import pytest

from chesslm.utils.errors import UserError
from tests.report.made_up import Study
from tests.report.reading import ALL_DRAWN, traces


@pytest.fixture
def watch(chesslm, monkeypatch, no_exports):
    """Run `report watch=true`. Each of its pauses runs `meanwhile` to its next yield."""

    def run(meanwhile, **keys):
        def pause(seconds):
            if next(meanwhile, "ended") == "ended":
                raise KeyboardInterrupt

        clock = SimpleNamespace(sleep=pause, monotonic=time.monotonic)
        monkeypatch.setattr("chesslm.store.watching.time", clock)
        chesslm("report", watch=True, **keys)

    return run


@pytest.fixture
def study(tmp_path):
    study = Study(tmp_path / "study")
    study.add("100k", 1e6, finished=False)
    study.add("300k", 1e6, finished=False)
    return study


def test_an_open_page_follows_a_study_and_keeps_its_place(watch, study, open_page, tmp_path):
    def meanwhile():
        page = open_page(tmp_path / "out")
        assert "No run has finished" in page.inner_text("#answer")
        page.click("#table-health tr[data-run='300k-1M']")
        page.click("#figure-health-kl [data-group='100k-1M']")
        card = page.locator("#figure-health-kl")
        card.evaluate("card => scrollBy(0, card.getBoundingClientRect().top - 150)")
        scrolled = page.evaluate("scrollY")
        study.add("1m", 1e6)  # the first to finish, so that sections appear above the reader
        yield
        page.wait_for_function(f"document.getElementById('plot-accuracy') && {ALL_DRAWN}")
        assert page.evaluate("scrollY") > scrolled + 1000
        assert card.bounding_box()["y"] == pytest.approx(150, abs=2)
        assert card.locator("[data-chosen]").get_attribute("data-chosen") == "300k-1M"
        shown = {trace["name"]: trace["visible"] for trace in traces(page, "health-kl")}
        assert shown == {"100k-1M": False, "300k-1M": True, "1m-1M": True}
        page.close()

    watch(meanwhile(), input=study.path, out=tmp_path / "out")


def test_the_page_is_rewritten_for_a_new_step_and_outlasts_a_bad_moment(watch, study, tmp_path):
    page = tmp_path / "out/report.html"

    def meanwhile():
        first = page.read_bytes()
        yield
        assert page.read_bytes() == first
        study.path.rename(tmp_path / "away")
        yield
        assert page.read_bytes() == first
        (tmp_path / "away").rename(study.path)
        with (study.path / "rl/0/metrics.jsonl").open("a") as log:
            log.write(json.dumps(study.step(41, 0.1, False)) + '\n{"step": 42, "rew')
        yield
        assert "100k-1M,41," in (tmp_path / "out/tables/health.csv").read_text()

    watch(meanwhile(), input=study.path, out=tmp_path / "out")


def test_a_watcher_keeps_out_of_the_studys_own_report(watch, study):
    with pytest.raises(UserError, match="another out="):
        watch(iter([]), input=study.path, out=study.path / "report")
