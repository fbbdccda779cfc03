"""Each measure on policies and traces that were built to have a known answer."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import special

from chesslm.domains.chess.analyses import policy_change as policy
from chesslm.domains.chess.analyses import reflection, trees, voting
from chesslm.domains.chess.analyses.copying import copying
from chesslm.domains.chess.analyses.skill_mix import skill_mix
from chesslm.domains.chess.move_policy import move_logprobs
from chesslm.domains.chess.rules import tokens
from chesslm.domains.chess.rules.position import Position, from_uci
from chesslm.domains.chess.rules.pychess import board_after
from chesslm.domains.chess.rules.tokens import from_text
from chesslm.eval import intervals
from chesslm.model.huggingface import to_transformers
from chesslm.sampling.sampler import Rollout
from chesslm.tasks.policy import RolloutGroup
from tests.puzzles import LEGAL, chess_task, make_puzzle

ENDING = "<call_env> Ke8e7 Nc3d5# <call_env>"


def names(count):
    return [str(i) for i in range(count)]


class Scripted:
    """A subject whose model is a function from a puzzle and a forced start to its text."""

    def __init__(self, style, problems, samples, write):
        self.card, self.name, self.write = SimpleNamespace(style=style), style, write
        self.task, self.problems, self.clusters = chess_task(style), problems, names(len(problems))
        self.settings = SimpleNamespace(samples=samples)
        self.attempts = self.attempt_again("", [[b""] * samples] * len(problems))

    def attempt_again(self, purpose, starts):
        groups = []
        for puzzle, row in zip(self.problems, starts, strict=True):
            texts = [from_text(self.write(puzzle, tokens.to_text(s), i)) for i, s in enumerate(row)]
            rollouts = [
                Rollout(
                    np.array(list(start + text)), np.arange(len(start + text)) >= len(start), None
                )
                for start, text in zip(row, texts, strict=True)
            ]
            outcomes = [self.task.judge(puzzle, each.tokens) for each in rollouts]
            groups.append(RolloutGroup(puzzle, [], rollouts, outcomes))
        return groups


def test_move_probabilities_are_transformers_summed_over_spellings(tiny_model, cpu):
    game = "a4 b5 axb5 a6 bxa6 Bb7 axb7 Nc6 Nf3 h6 e3 h5 Be2 h4"
    history = from_uci(game.split())
    moves, contexts = Position.after(history).legal_moves(), [[0, *history], [0]]
    assert {"O-O", "Pb7xa8=Q"} <= set(map(tokens.to_text, moves))
    qwen3 = to_transformers(tiny_model)

    def chance(context, text):
        row = torch.tensor([*context, *from_text(text)])
        logprobs = qwen3(row[None, :-1]).logits[0].log_softmax(1).gather(1, row[1:, None])
        return logprobs[len(context) - 1 :].sum().exp().item()

    for context, found in zip(
        contexts, move_logprobs(tiny_model, cpu, contexts, [moves] * 2), strict=True
    ):
        bare = [tokens.to_text(move).replace("x", "").rstrip("+#") for move in moves]
        expected = [
            chance(context, m) + (m != "O-O" and chance(context, f"{m[:3]}x{m[3:]}")) for m in bare
        ]
        np.testing.assert_allclose(np.exp(found), expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("before", "after", "name"),
    [
        ([30, 40, 20, 5, 5], [60, 20, 10, 5, 5], "ground_truth_amplification"),
        ([30, 40, 20, 5, 5], [20, 50, 20, 5, 5], "other"),
        ([30, 40, 20, 5, 5], [30, 40, 20, 5, 5], "other"),
        ([4, 40, 30, 20, 6], [50, 20, 10, 10, 10], "tail_discovery"),
        ([6, 40, 30, 20, 4], [50, 20, 10, 10, 10], "top_k_correction"),
        ([30, 40, 20, 5, 5], [1, 40, 30, 20, 9], "ground_truth_regression"),
        ([4, 40, 30, 20, 6], [1, 70, 15, 10, 4], "wrong_mode_amplification"),
        ([4, 40, 30, 20, 6], [1, 30, 40, 20, 9], "other"),
    ],
)
def test_categories(before, after, name):
    assert policy.categorise(np.array(before) / 100, np.array(after) / 100) == name


@pytest.mark.parametrize("alpha", [0.57, 1.35, 3])
def test_a_planted_power_is_found_and_explains_everything(alpha):
    rng = np.random.default_rng(0)
    before = [special.log_softmax(rng.normal(size=rng.integers(2, 40))) for _ in range(30)]
    found = policy.sharpening(before, [special.log_softmax(alpha * p) for p in before], names(30))
    expected = {"alpha": alpha, "alpha_median": alpha, "beta": alpha, "explained": 1, "beta_r2": 1}
    assert {key: found[key] for key in expected} == pytest.approx(expected)


def test_new_moves_are_not_explained_by_sharpening_and_no_change_has_nothing_to_explain():
    rng = np.random.default_rng(0)
    before = [special.log_softmax(rng.normal(size=30)) for _ in range(200)]
    promoted = [special.log_softmax(p + 4 * (np.arange(30) == 0)) for p in before]
    assert policy.sharpening(before, promoted, names(200))["explained"] < 0.05
    same = policy.sharpening(before, before, names(200))
    assert (same["alpha"], same["explained"]) == (1, None)


def lines(text):
    return trees.lines_of(from_text(text))


def test_a_trees_shape():
    found = trees.shape(lines("Pe2e4 Pe7e5 <sep> Pd2d4 <sep> Pe2e4+ Pc7c5 Ng1f3"))
    assert found == pytest.approx(
        {
            "nodes": 5,
            "depth": 3,
            "first_moves": 2,
            "branching": 5 ** (1 / 3),
            "leaves_per_depth": 1,
            "revisit_rate": 1 / 6,
            "dfs_consistency": (8 - 2) / 10,  # d4 comes before two nodes that it should follow
        }
    )
    assert trees.shape(lines("Pe2e4 Pe7e5 <sep> Pe2e4 Pc7c5 <sep> Pd2d4"))["dfs_consistency"] == 1


def test_coverage_allows_any_legal_reply_and_stops_at_an_illegal_move():
    def content(text, answer="Bc4xf7+"):
        return trees.content(LEGAL, lines(text), from_text(answer), None)

    found = content("Pa2a3 Ke8e1 Pa3a4 <sep> Bc4xf7+ Ke8e7 Nc3d5#")
    assert [found[f"coverage@{k}"] for k in (1, 2, 3)] == [True, True, None]
    assert (found["illegal_rate"], found["answer_in_trace"]) == (1 / 5, True)
    assert content("Qd8 <sep> Pa2a3 h4", answer="")["illegal_rate"] == 2 / 3
    found = content("Bc4xf7+ Ke8xf7 Nc3d5#", answer="Pa2a3")
    assert (found["coverage@1"], found["coverage@2"], found["answer_in_trace"]) == (
        True,
        False,
        False,
    )


def test_the_rule_that_copies_the_marked_line():
    def found(trace, answer):
        return list(copying(LEGAL, from_text(trace), from_text(answer)).values())

    # First move: model, rule. Copies the mark. Choice: model, rule, chance.
    assert found("Pa2a3 <sep> Bc4xf7+ Ke8e7 Nc3d5#", "Bc4f7") == [1, 1, True, 1, 1, 1 / 2]
    assert found("Pa2a3# <sep> Bc4f7 <sep> Pa2a4", "Bc4f7") == [1, 0, False, 1, 0, 1 / 3]
    assert found("Pa2a3 <sep> Bc4f7", "Pa2a3") == [0, 1 / 2, None, 0, 1 / 2, 1 / 2]
    assert found("Pa2a3# <sep> h4", "Bc4f7") == [1, 0, None, None, None, None]


@pytest.mark.skipif(not shutil.which("stockfish"), reason="no stockfish on PATH")
def test_an_engine_ranks_the_mate_first():
    with trees.ranker("stockfish", 6) as rank:
        found = trees.content(LEGAL, lines("Bc4xf7+ Ke8e7"), from_text("Pa2a3"), rank)
        assert len(rank(LEGAL.history)) == board_after(LEGAL.history).legal_moves.count()
    assert found["rank_ply_1"] == found["rank_ply_2"] == 0 < found["rank_answer"]


@pytest.mark.parametrize("reads_its_trace", [True, False])
def test_swapping_and_cutting_tell_a_used_trace_from_an_ignored_one(reads_its_trace):
    mates = [
        make_puzzle("e2e4 e7e5 d1h5 b8c6 f1c4 g8f6", "h5f7"),
        make_puzzle("e2e4 f7f6 d2d4 g7g5", "d1h5"),
    ]

    def write(puzzle, start, i):
        right = tokens.to_text(puzzle.solution[0])
        if not start:  # half of its traces never close, and must not count
            return f"{right} </T> {right} <call_env>" if i else right
        return f"{(start.removesuffix('</T>') or 'Pa2a3') if reads_its_trace else right} <call_env>"

    found = {k: v.mean() for k, v in trees.dependence(Scripted("tree", mates, 2, write)).items()}
    assert (found["same_trace_accuracy"], found["same_trace_changes_answer"]) == (1, 0)
    for name in ("swapped", "cut"):
        assert (
            found[f"{name}_trace_cost"] == found[f"{name}_trace_changes_answer"] == reads_its_trace
        )


def test_reflection_against_rivals_whose_every_rollout_is_known():
    reflections = [
        f"Bc4xf7+ <sep> <right> </T> Bc4xf7+ {ENDING}",
        "Bc4xf7+ <sep> <wrong> </T> Pa2a3 <call_env>",
        f"Pa2a3 <sep> <wrong> </T> Bc4xf7+ {ENDING}",
        "Pa2a3 <sep> <wrong> </T> Pa2a4 <call_env>",
        "Pa2a3 <sep> <right> </T> Pa2a3 <call_env>",
    ]
    answers = [
        f"Bc4xf7+ {ENDING}",
        "Pa2a3 <call_env>",
        f"Bc4f7 {ENDING}",
        "Pa2a4 <call_env>",
        "Ph2h3 <call_env>",
    ]

    def tree(puzzle, start, i):  # always wrong at first, and right on second thoughts
        if i == 0 and not start:
            return "Pa2a3 " * 9  # it never stops thinking, and so gets no second thoughts
        return f"Bc4xf7+ </T> Bc4xf7+ {ENDING}" if start else "Pa2a3 </T> Pa2a3 <call_env>"

    found = reflection.compare(
        [
            Scripted("reflection", [LEGAL], 5, lambda p, s, i: reflections[i]),
            Scripted("answer", [LEGAL], 5, lambda p, s, i: answers[i]),
            Scripted("tree", [LEGAL], 5, tree),
        ]
    )
    expected = {
        "accuracy": 2 / 5,
        "first_right": 2 / 5,
        "wrong_to_right": 1 / 3,
        "right_to_wrong": 1 / 2,
        "net_correction": 0,
        "check_is_true": 3 / 5,
        "passes_right": 1 / 2,
        "passes_wrong": 1 / 3,
        "changed": 3 / 5,
    }
    assert {key: found["reflection"][key] for key in expected} == pytest.approx(expected)
    again = found["think_again"]
    assert (found["tree"]["accuracy"], again["accuracy"], again["wrong_to_right"]) == (0, 4 / 5, 1)
    assert again["tokens"] == (27 + 4 * (4 + len(from_text(tree(LEGAL, "x", 1))))) / 5
    assert (found["answer"]["accuracy"], found["vote_of_5"]["accuracy"]) == (2 / 5, 1)
    assert found["vote_of_5"]["less_reflection"] == pytest.approx(3 / 5)
    assert found["vote_at_equal_tokens"]["tokens"] == pytest.approx(found["reflection"]["tokens"])


def test_calibration_of_a_calibrated_and_of_a_boastful_model():
    confidence = np.repeat([0.2, 0.8], 10)
    is_right = np.array([True] * 2 + [False] * 8 + [True] * 8 + [False] * 2)
    found = voting.calibration(confidence, is_right, names(20))
    assert (found["calibration_error"], found["auroc"]) == pytest.approx((0, 0.8))
    found = voting.calibration(np.ones(20), is_right, names(20))
    assert (found["calibration_error"], found["auroc"]) == pytest.approx((0.5, 0.5))


def mix(accuracy_of, cells):
    rows = [(stratum, frozenset(needed)) for stratum, needed, count in cells for _ in range(count)]
    accuracy = np.array([accuracy_of(*row) for row in rows])
    return skill_mix(accuracy, [s for _, s in rows], [b for b, _ in rows], names(len(rows)))


@pytest.mark.parametrize("clash", [0, 0.05])
def test_independent_skills_are_predicted_exactly_and_a_clash_shows(clash):
    def accuracy(stratum, needed):
        factors = [{"a": 0.5, "b": 0.8}[skill] for skill in needed]
        return (0.8, 0.4)[stratum] * np.prod(factors) - clash * (len(needed) == 2)

    found = mix(accuracy, [(b, needed, 12) for b in (0, 1) for needed in ("", "a", "b", "ab")])
    assert (found["2"]["independent"], found["2"]["excess"]) == pytest.approx((0.24, -clash))


def test_a_fall_that_comes_only_from_difficulty_is_controlled_away():
    cells = [(0, "", 30), (0, "a", 10), (1, "", 10), (1, "a", 30)]
    found = mix(lambda stratum, _: (0.8, 0.4)[stratum], cells)
    assert [found[k]["accuracy"] for k in "01"] == pytest.approx([0.7, 0.5])
    assert [found[k]["controlled"] for k in "01"] == pytest.approx([0.6, 0.6])
    assert mix(lambda *_: 0.5, [(0, "", 9), (1, "a", 9)])["1"]["controlled"] is None


def test_intervals_cover_although_puzzles_of_one_game_are_alike():
    rng, clusters, covered = np.random.default_rng(0), np.repeat(names(40), 5), np.zeros(2)
    for _ in range(150):
        values = np.repeat(rng.normal(size=40), 5) + 0.3 * rng.normal(size=200)
        direct = intervals.mean("x", clusters, values)
        boot = intervals.resampled(clusters, lambda w, v=values: {"x": w @ v / w.sum()})
        covered += [low < 0 < high for low, high in (direct["x_ci"], boot["x_ci"])]
    assert (covered / 150 > 0.88).all() and (covered / 150 < 0.99).all()
