import itertools
import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from chesslm.data.shards import Corpus
from chesslm.data.tables import read_table
from chesslm.data.vocabulary import read_vocabulary
from chesslm.domains.math import arithmetic, text
from chesslm.domains.math.answers import final_answer, is_same
from chesslm.domains.math.ngrams import Ngrams
from chesslm.domains.math.problems import load_problems
from chesslm.domains.math.tokenizer import Tokenizer
from chesslm.store.contract import digest_of
from chesslm.utils.errors import UserError

QUESTION = (
    "A baker has twelve loaves and sells five of them before noon on Monday. How many are left?"
)


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def documents(folder, split="train"):
    corpus = Corpus(folder, split)
    rows = [row.tolist() for row in corpus.read(range(len(corpus)))]
    return Tokenizer(read_vocabulary(folder)).decode_all(rows)


def judged(response, reference):
    answer = final_answer(response)
    return answer is not None and is_same(answer, reference)


@pytest.mark.parametrize(
    ("response", "reference", "is_right"),
    [
        ("so #### 1,000", "1000", True),
        ("#### Step 1\nThe total is $18.00.", "18", True),
        ("She loses -$5", "-5", True),
        ("It is 20-5", "-5", False),
        ("#### 18\nOr maybe 19", "18", True),
        (r"\boxed{18} no, \boxed{19}", "18", False),
        ("#### 18 or 19", "18", False),
        ("#### 180", "18", False),
        ("#### 18.01", "18", False),
        ("#### -18", "18", False),
        (r"\boxed{18 \text{ dollars}}", "18", True),
        (r"\boxed{0.5}", r"\frac{1}{2}", True),
        ("So it is 3/4.", "0.75", True),
        (r"\boxed{\dfrac{\sqrt2}{2}}", r"\frac{1}{\sqrt{2}}", True),
        (r"\boxed{(x+1)^2}", "x^2+2x+1", True),
        (r"\boxed{\{2, 1\}}", r"\{1,2\}", True),
        (r"\boxed{(1, 2]}", "[1, 2]", False),
        (r"\boxed{3.14}", r"\pi", False),
        (r"\boxed{}", "0", False),
        (r"\boxed{25\%}", "25", True),
        ("The answer is $\\frac{1}{2}$.", "2", False),
        (r"So \(x = \frac{1}{2}\).", "0.5", True),
        ("It costs $5, and two cost $10.", "10", True),
        ("x = 2^5", "5", False),
        ("It is −5", "5", False),
        ("\\boxed{18}\n\n#### 3. Verification", "18", True),
        ("#### 1000", "1.00E+03", True),
        ("#### 18 dollars", "18", True),
        ("#### 18 million", "18", False),
        (r"\boxed{0.333333}", r"\frac13", True),
        (r"\boxed{\frac{1}{2^{98}}}", r"\frac{1}{2^{99}}", False),
        (r"\boxed{52_9}", "52_8", False),
        (r"\boxed{4:30 \text{ a.m.}}", r"4:30\text{ p.m.}", False),
        ("I do not know.", "0", False),
    ],
)
def test_answers(response, reference, is_right):
    assert judged(response, reference) == is_right


def test_an_answer_is_never_run_and_one_that_takes_too_long_is_wrong(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert not judged(r"\boxed{open('ran','w').write('1')}", "1") and not list(tmp_path.iterdir())
    assert not judged(r"\boxed{9^{9^{9^{9}}}}", "1")


def test_every_gsm8k_solution_is_right_and_no_near_miss_is(chesslm, real_data, tmp_path):
    files = {split: real_data / f"math/gsm8k-{split}.jsonl.zst" for split in ("train", "test")}
    solutions = [row.cells["answer"] for f in files.values() for row in read_table(f, ["answer"])]
    assert len(solutions) == 7473 + 1319
    for solution in solutions:
        working, _, written = solution.rpartition("####")
        value = int(written.replace(",", ""))
        assert judged(solution, str(value))
        for miss in {value + 1, value - 1, 10 * value, -value, value + 0.01} - {value}:
            assert not judged(f"{working}#### {miss}", str(value))
    result = chesslm("problems", input=files["train"], test=files["test"], out=tmp_path)
    assert result["sources"]["test_table"] == 1319 and "no_answer" not in result["skipped"]


def test_both_layouts_are_read_and_overlapping_problems_are_dropped(chesslm, tmp_path):
    test = write(tmp_path / "test.jsonl", [{"question": QUESTION, "answer": "12 - 5\n#### 7"}])
    rows = [
        {
            "problem": "Halve one.",
            "solution": r"It is $\boxed{\frac{1}{2}}$.",
            "level": "Level 1",
            "type": "Number Theory",
        },
        {"problem": "Prove it.", "solution": "Clearly.", "level": "", "type": ""},
        {"problem": f"Quiz:\n{QUESTION.upper()}", "solution": r"\boxed7", "level": "", "type": ""},
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "math.parquet")
    keys = {"input": tmp_path / "math.parquet", "test": test, "val_share": 0, "test_share": 0}
    result = chesslm("problems", **keys, out=tmp_path / "out")
    assert result["skipped"] == {"no_answer": 1, "overlaps_held_out": 1}
    (kept,), (held,) = (load_problems(tmp_path / "out", split) for split in ("train", "test"))
    assert (kept.answer, kept.skills, held.answer) == (r"\frac{1}{2}", "number_theory", "7")
    with pytest.raises(UserError, match="no column question or problem"):
        chesslm("problems", input=write(tmp_path / "x.jsonl", [{"q": 1}]), out=tmp_path / "bad")


def test_worked_solutions_can_be_shown_and_summarised(chesslm, show, tmp_path, capsys):
    worked = write(tmp_path / "worked.jsonl", [{"problem": "Halve one.", "solution": "A half."}])
    chesslm("problems", source="arithmetic", problems=40, worked=worked, out=tmp_path / "out")
    assert [each["solution"] for each in show(tmp_path / "out", split="sft")] == ["A half."]
    chesslm("show", input=tmp_path / "out", split="val", summary=True)
    assert "2 problems" in capsys.readouterr().out


def test_a_spreadsheets_table_gives_the_same_problems(chesslm, tmp_path):
    clean, saved = (
        "question,answer\nZoë owes 7 / 2?,-3.5\n",
        "Quiz\r\nQuestion;Answer\r\nZoe\u0308\xa0owes 7 / 2?;−3,5\r\n",
    )
    for name, table in (("clean", clean), ("saved", saved)):
        (tmp_path / f"{name}.csv").write_text(table, encoding="utf-8", newline="")
        chesslm("problems", test=tmp_path / f"{name}.csv", out=tmp_path / name)
    assert digest_of(tmp_path / "clean") == digest_of(tmp_path / "saved")


def test_ngrams_against_a_plain_search():
    rng = np.random.default_rng(0)
    questions, texts = (
        [" ".join(rng.choice([*"abcde"], rng.integers(3, 9))) for _ in range(n)] for n in (8, 300)
    )
    runs = {
        " ".join(q.split()[i : i + 4]) for q in questions for i in range(max(1, len(q.split()) - 3))
    }
    expected = [any(run in each for run in runs) for each in texts]
    assert list(map(Ngrams(questions, 4).found_in, texts)) == expected and 20 < sum(expected) < 280


def test_generated_problems_are_true_and_no_chain_is_in_two_splits():
    splits = {}
    for problem in itertools.islice(arithmetic.word_problems("any", 0, [0.2, 0.5, 0.3]), 3000):
        start, *steps = map(int, re.findall(r"\d+", problem.question))
        for n, line in zip(steps, problem.working, strict=True):
            start = {"+": start + n, "-": start - n, "*": start * n, "/": start / n}[
                line.split()[1]
            ]
        assert start == problem.answer
        assert splits.setdefault(tuple(problem.working), problem.split) == problem.split
    for document in itertools.islice(arithmetic.documents(1, [0.2, 0.5, 0.3]), 1000):
        assert splits.get(tuple(re.findall(r"\d+ . \d+ = \d+", document)), "train") == "train"


@pytest.fixture
def inputs(tmp_path):
    write(tmp_path / "a.jsonl", [{"text": f"apples <eos> é {i} " * 3} for i in range(900)])
    pq.write_table(pa.table({"text": [f"bees {i}" for i in range(3000)]}), tmp_path / "b.parquet")
    return {
        "input": f"[{tmp_path}/a.jsonl,{tmp_path}/b.parquet]",
        "vocab_size": 300,
        "val_share": 0.05,
    }


def test_a_mix_has_its_weights_and_keeps_its_text(chesslm, inputs, tmp_path):
    chesslm("text", **inputs, weights="[7,3]", tokens=10000, out=tmp_path / "out")
    corpus, texts = Corpus(tmp_path / "out", "train"), documents(tmp_path / "out")
    apples = corpus.lengths[[each.startswith("apples") for each in texts]].sum()
    assert apples / corpus.lengths.sum() == pytest.approx(0.7, abs=0.02)
    assert ("apples <eos> é 1 " * 3).strip() in texts  # a special token's name stays text


def test_a_stopped_run_ends_with_the_same_shards(chesslm, inputs, tmp_path, monkeypatch):
    keys = inputs | {"weights": "[1,1]", "shard_tokens": 2000}
    chesslm("text", **keys, out=tmp_path / "whole")
    calls, pieces = itertools.count(), text.windows
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(text, "windows", lambda *a: 1 / (1500 - next(calls)) and pieces(*a))
        chesslm("text", **keys, out=tmp_path / "stopped")
    assert (tmp_path / "stopped/state/progress.json").exists()
    chesslm("text", **keys, out=tmp_path / "stopped")
    assert digest_of(tmp_path / "stopped") == digest_of(tmp_path / "whole")


def test_another_corpus_shares_the_validation_documents_and_never_trains_on_them(
    chesslm, inputs, tmp_path
):
    chesslm("text", **inputs, out=tmp_path / "first")
    chesslm("text", input=tmp_path / "b.parquet", val=tmp_path / "first", out=tmp_path / "other")
    val = documents(tmp_path / "first", "val")
    assert documents(tmp_path / "other", "val") == val and "bees" in "".join(val)
    assert not set(val) & set(documents(tmp_path / "other"))


def test_verify_finds_a_test_question_in_the_text_unless_it_was_excluded(chesslm, tmp_path):
    test = write(tmp_path / "test.jsonl", [{"question": QUESTION, "answer": "7"}])
    chesslm("problems", test=test, out=tmp_path / "problems")
    leak = "Homework!  " + QUESTION.lower().replace(".", ";")
    source = write(tmp_path / "web.jsonl", [{"text": "A baker has twelve loaves."}, {"text": leak}])
    chesslm("text", input=source, val_share=0, out=tmp_path / "dirty")
    with pytest.raises(UserError, match="1 of the checks"):
        chesslm("verify", input=tmp_path / "dirty", puzzles=tmp_path / "problems")
    result = chesslm(
        "text", input=source, val_share=0, exclude=tmp_path / "problems", out=tmp_path / "clean"
    )
    assert (result["train"], result["skipped"]) == (1, {"overlaps_held_out": 1})
    chesslm("verify", input=tmp_path / "clean")
