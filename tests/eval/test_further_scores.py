"""The figures that `eval` gives beside pass@k, against brute-force sampling and closed forms."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from chesslm.domains.math.problems import MathProblem
from chesslm.domains.math.task import MathTask
from chesslm.domains.math.tokenizer import train_vocabulary
from chesslm.eval import answer_counts
from chesslm.eval.answer_counts import AnswerCounts
from chesslm.eval.coverage import add_coverage
from chesslm.eval.references import reference_likelihoods
from chesslm.eval.scores import summarise
from chesslm.model.huggingface import to_transformers
from chesslm.tasks.policy import RolloutGroup, Sampling
from chesslm.tasks.protocol import Answers, Outcome
from chesslm.utils.files import read_jsonl


@pytest.fixture(scope="module")
def tuned(chesslm, answering, puzzles, tmp_path_factory):
    out = tmp_path_factory.mktemp("rl")
    keys = {"steps": 1, "prompts": 2, "eval_puzzles": 1, "max_new_tokens": 24}
    return chesslm("rl", init=answering, puzzles=puzzles, **keys, out=out), out


def test_exact_chances_are_what_sampling_gives(
    chesslm, tuned, puzzles, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(answer_counts, "RARE_SHARE", 0.02)  # one in under 100 is never rarer
    keys = {"puzzles": puzzles, "split": "train", "limit": 8, "samples": 256, "coverage_k": 16}
    before, after = chesslm("eval", init=tuned[1], step="all", **keys, out=tmp_path)["curve"]
    lines = read_jsonl(tmp_path / "scores.jsonl")
    chance_P = np.exp([line["solution_logprob"] for line in lines])
    solved_P = np.array([line["stops"].get("solved", 0) for line in lines])
    errors_P = np.sqrt(256 * chance_P * (1 - chance_P))
    assert solved_P.sum() > 300 and (abs(solved_P - 256 * chance_P) < 4 * errors_P + 1).all()
    assert before["solution_logprob_cases"] == {"exact": 16} and "coverage" not in after
    assert before["coverage"] == pytest.approx(before["pass@16"], abs=0.04)
    rare = [line["stops"].get("solved", 0) / 256 for line in lines[:16] if line["is_rare"]]
    assert 0 < len(rare) < 16 and before["rare_accuracy"] == pytest.approx(np.mean(rare))
    printed = capsys.readouterr().out
    assert all(x in printed for x in ("uses the rules", "pass@16 before RL", "always answering"))


def test_validation_in_rl_gets_no_further_figures(tuned):
    logged = {key for line in read_jsonl(tuned[1] / "metrics.jsonl") for key in line}
    assert "val/chance" in logged and not logged & {"val/fixed_answer", "val/solution_logprob"}


def test_sampled_coverage_is_unbiased_and_its_interval_covers():
    """Two sources, whose chances of success follow Beta(1, b): their pass@k is k / (k + b)."""
    rng, k, sources = np.random.default_rng(0), 32, {"easy": (60, 8), "hard": (240, 100)}
    truth = sum(count * k / (k + b) for count, b in sources.values()) / 300

    def attempt_all(problems, sampling, seed, purpose):
        for problem in problems:
            is_solved = rng.binomial(sampling.samples, problem.chance)
            yield RolloutGroup(problem, [], [], [Outcome("solved" if is_solved else "wrong", 0)])

    def estimate():
        problems = [
            SimpleNamespace(id=f"{source}{i}", source=source, chance=chance)
            for source, (count, b) in sources.items()
            for i, chance in enumerate(rng.beta(1, b, count))
        ]
        scores = [
            {"id": p.id, "cluster": p.id, "labels": {"source": [p.source]}, "baselines": {"": 0}}
            | {"stops": {"solved": (solved := rng.binomial(4, p.chance)), "wrong": 4 - solved}}
            for p in problems
        ]
        settings = SimpleNamespace(coverage_k=k, coverage_limit=40, seed=0)
        policy = SimpleNamespace(attempt_all=attempt_all)
        add_coverage(scores, policy, problems, Sampling(4, 1.0, 9), settings)
        summary = summarise(scores)
        return summary["coverage"], *summary["coverage_ci"]

    values, lows, highs = np.array([estimate() for _ in range(120)]).T
    assert values.mean() == pytest.approx(truth, abs=3 * values.std() / 120**0.5)
    assert np.mean((lows <= truth) & (truth <= highs)) >= 0.93 and (highs - lows).mean() < 0.3


def test_one_common_right_answer_makes_a_problem_common():
    counts = AnswerCounts([*[Answers({"7": 1.0})] * 199, Answers({"8": 1.0})])
    assert counts.is_rare(Answers({"8": 1.0, "9": 1.0}))
    assert not counts.is_rare(Answers({"8": 1.0, "7": 1.0}))


def test_a_worked_solutions_logprob_is_that_of_transformers(tiny_model, cpu):
    task = MathTask(train_vocabulary(["3 * 4 = 12"], 260))
    tiny_model.grow_vocabulary(task.vocab_size)
    solutions = ["3 * 4 = 12\n#### 12", "", "#### 12"]
    problems = [MathProblem("p", "table", "3 * 4?", text, "12", "", "") for text in solutions]
    groups = [RolloutGroup(problem, task.prompt(problem), [], []) for problem in problems]
    found = reference_likelihoods(
        SimpleNamespace(task=task, model=tiny_model, runtime=cpu), groups, 9
    )
    assert found[1] == {} and task.answers(problems[0]) == ({"12": 1.0}, "")
    for i in (0, 2):
        solution = [*task.tokenizer.encode_all([solutions[i]])[0], task.tokenizer.eos]
        labels = torch.tensor([[-100] * len(groups[i].prompt) + solution])
        loss = to_transformers(tiny_model)(
            torch.tensor([groups[i].prompt + solution]), labels=labels
        ).loss
        assert found[i]["solution_logprob"] == pytest.approx(-loss.item() * len(solution), rel=1e-5)
