"""`verify` refits a study, and compares the answers with those that were stored."""

import pytest

from chesslm.store import index
from chesslm.utils.files import read_json, write_json
from chesslm.verify.reported import check_study
from tests.report.made_up import Study


@pytest.fixture
def check(chesslm, tmp_path):
    """Stores a study's fit with some fields changed, and gives what `verify` says of it."""
    study = Study(tmp_path)
    for tokens in (1e6, 2e6, 4e6):
        study.add("100k", tokens)
    fit = chesslm("fit", input=tmp_path, out=tmp_path / "fit")
    assert fit["verdict"] == "inconclusive"

    manifest = read_json(tmp_path / "fit/manifest.json")

    def run(code=manifest["code"], in_study={}, **changes):  # noqa: B006
        write_json(tmp_path / "fit/manifest.json", manifest | {"code": code})
        write_json(tmp_path / "fit/result.json", fit | changes)
        answer = {key: (fit | changes)[key] for key in ("spearman", "verdict", "questions")}
        answer |= in_study
        write_json(tmp_path / "result.json", answer | {"runs": index.read_rows(tmp_path)})
        return [*check_study(tmp_path)][-1]

    return run


def test_a_verdict_that_other_code_gave_is_named_and_is_no_damage(check):
    is_sound, text = check(code="0.1.0+old", verdict="predicts")
    assert is_sound and "gave the verdict predicts, and this gives inconclusive" in text
    assert not check(code="0.1.0+old", in_study={"verdict": "predicts"})[0]


def test_an_altered_verdict_or_answer_is_found(check, tmp_path):
    assert check()[0]
    questions = read_json(tmp_path / "fit" / "result.json")["questions"]
    questions["beyond_sft"]["answer"] = "yes"
    assert not check(questions=questions)[0]
    assert not check(verdict="predicts")[0]
