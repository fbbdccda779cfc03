"""The walk-through of docs/extending.md, in a copy of the package that has no other edit."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import transformers

from chesslm.utils.files import read_json
from tests.conftest import WITHOUT_KERNELS

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/extending.md").read_text(encoding="utf-8").partition("## A new domain")[2]


@pytest.fixture(scope="module")
def fork(tmp_path_factory):
    """The folder in which the manual's commands have run, and what each printed."""
    root = tmp_path_factory.mktemp("fork")
    package = shutil.copytree(ROOT / "chesslm", root / "chesslm")
    for name in ("conf", "slurm"):
        shutil.copytree(ROOT / name, package / name)
    shutil.copy(Path(__file__).with_name("sorting.py"), package / "domains")
    registration = re.search(r'^ +"sorting": .*\n', MANUAL, re.MULTILINE)[0]
    listing = package / "domains/__init__.py"
    listing.write_text(listing.read_text().replace(':DOMAIN",\n}', f':DOMAIN",\n{registration}}}'))

    printed = {}
    for line in re.findall(r"^chesslm (.*)", MANUAL.replace("\\\n", ""), re.MULTILINE):
        command = [sys.executable, "-m", "chesslm", *shlex.split(line)]
        if line.startswith("study"):  # the copy would spend a minute compiling its own kernels
            command += WITHOUT_KERNELS
        environment = os.environ | {"PYTHONPATH": str(root)}
        done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        printed[line.split()[0]] = done.stdout
    return root / "out", printed


def test_the_study_learns_to_sort(fork):
    rows = read_json(fork[0] / "sorting/result.json")["runs"]
    best = min(reversed(rows), key=lambda row: row["val_loss"])
    assert best["accuracy"] > 0.5 > 3 * best["chance"] and best["rl_flops"] > 0


def test_it_gets_the_further_scores_for_free(fork):
    before = read_json(fork[0] / "sorting/result.json")["runs"][0]
    assert before["fixed_answer"] < 0.05 and before["rare_accuracy"] > 0.3
    assert before["coverage"] >= before["pass_at_k"] and -5 < before["solution_logprob"] < 0
    assert "legal_move_accuracy" not in before


def test_verify_runs_the_domains_own_check(fork):
    assert fork[1]["verify"].count("training lists are held out") == 3


def test_the_report_draws_its_problems(fork):
    page = (fork[0] / "sorting-report/report.html").read_text(encoding="utf-8")
    digits, answer = re.search(r"Sort (\d{4}): (\d{4})", page).groups()
    assert list(answer) == sorted(digits)


def test_the_exported_model_sorts_in_transformers(fork):
    generate = transformers.pipeline("text-generation", fork[0] / "sorting-model")
    lists = read_json(fork[0] / "sorting/lists/test.json")[:20]
    prompts = [f"{digits}=" for digits in lists]
    outputs = generate(prompts, do_sample=False, max_new_tokens=5, return_full_text=False)
    answers = [output[0]["generated_text"].split() for output in outputs]
    assert sum(answer == sorted(x) for answer, x in zip(answers, lists, strict=True)) > 10
