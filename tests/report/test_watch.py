import html
import json
import re

import pytest

from chesslm.store.locks import locked
from chesslm.utils.errors import UserError
from tests.report.made_up import Study
from tests.report.reading import ALL_DRAWN, table, traces


@pytest.fixture
def study(tmp_path):
    study = Study(tmp_path / "study")
    study.add("100k", 1e6, finished=False)
    study.add("300k", 1e6, finished=False)
    return study


def test_an_open_page_follows_a_study_keeps_its_place_and_goes_stale(
    watch, study, open_page, tmp_path
):
    pages = []

    def meanwhile():
        pages.append(page := open_page(tmp_path / "out"))
        assert "No run has finished" in page.inner_text("#answer")
        assert page.locator("nav .label").first.inner_text() == "synthetic data"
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
        assert page.locator("#stale").is_hidden()

    watch(meanwhile(), input=study.path, out=tmp_path / "out")
    assert "This page is stale" in pages[0].inner_text("#stale:visible")
    pages[0].close()


def test_the_page_has_what_status_prints_as_a_node_and_then_the_study_dies(
    watch, chesslm, study, tmp_path, capsys
):
    def status():
        """The page's, once it is known to hold every line of the command's."""
        page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
        section = re.search(r'<section id="status">.*?</section>', page, re.DOTALL)[0]
        text = " ".join(html.unescape(re.sub("<[^>]*>", "", section)).split())
        capsys.readouterr()
        chesslm("status", input=study.path)
        for line in capsys.readouterr().out.splitlines():
            parts = line.split(", ") if line[0].isdigit() else [line]
            assert all(" ".join(part.split()) in text for part in parts)
        return text

    def meanwhile():
        with locked(study.path, 0):
            with locked(study.path / "rl/0", 0):
                yield
                assert "running rl/0 step 40 of 100" in status() and "left: 0:02:00" in status()
            (study.path / "rl/0/failure.txt").write_text("killed by signal 9")
            yield
            assert "failed rl/0 killed by signal 9" in status() and "1 blocked" in status()
            assert "not running" not in status()
        yield
        assert "The study is not running" in status()
        page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
        assert "1 run failed. 1 run unfinished." in page  # of two runs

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
        assert table(tmp_path / "out", "health")[0]["Step"] == "41"

    watch(meanwhile(), input=study.path, out=tmp_path / "out")


def test_a_watcher_keeps_out_of_the_studys_own_report(watch, study):
    with pytest.raises(UserError, match="another out="):
        watch(iter([]), input=study.path, out=study.path / "report")
