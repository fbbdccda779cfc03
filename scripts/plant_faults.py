"""Test the tests: plant one plausible fault at a time in a copy of the code, and see it caught.

It exits non-zero if the tests miss a fault, or if a fault's line is no longer in the code.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]


class Fault(NamedTuple):
    file: str
    right: str
    wrong: str
    tests: str


FAULTS = {
    "an edited input is read": Fault(
        "store/writer.py", "hashes.check_input(key, path)", "pass", "store/test_folder.py"
    ),
    "a loss stands beside another model's accuracy": Fault(
        "store/index.py",
        "if _digest(place) == wanted",
        "if _digest(place)",
        "study/test_any_history.py",
    ),
    "an old study takes today's defaults": Fault(
        "commands.py", "else defaults | escaped(own)", "else defaults", "releases"
    ),
    "a shifted loss mask": Fault(
        "train/sft.py",
        "[each.is_supervised for each in run]",
        "[np.roll(each.is_supervised, 1) for each in run]",
        "train/test_sft.py",
    ),
    "loss on the opponent's replies in RL": Fault(
        "train/rl/micro_batches.py",
        "rollout_N) * is_sampled_N",
        "rollout_N)",
        "train/test_rl.py",
    ),
    "a flipped advantage": Fault(
        "train/rl/step.py",
        "= self.functions.advantage(",
        "= -self.functions.advantage(",
        "train/test_rl.py",
    ),
    "a KL term that pushes away": Fault(
        "train/rl/grpo.py",
        "loss_N + settings.kl_coef",
        "loss_N - settings.kl_coef",
        "train/test_rl.py",
    ),
    "DAPO's upper clip is its lower one": Fault(
        "train/rl/objectives.py",
        "= ratio_N.clamp(1 - clip, 1 + clip_high)",
        "= ratio_N.clamp(1 - clip, 1 + clip)",
        "train/test_algorithms.py",
    ),
    "CISPO's weight has a gradient": Fault(
        "train/rl/objectives.py", ".exp().detach()", ".exp()", "train/test_algorithms.py"
    ),
    "GSPO's ratio counts the opponent's replies": Fault(
        "train/rl/objectives.py",
        "logprob_N * is_sampled_N)",
        "logprob_N)",
        "train/test_algorithms.py",
    ),
    "RLOO's baseline includes the rollout itself": Fault(
        "train/rl/objectives.py", " * size / (size - 1)", "", "train/test_algorithms.py"
    ),
    "RAFT imitates groups that all failed": Fault(
        "train/rl/objectives.py", " & (reward_PG > 0)", "", "train/test_algorithms.py"
    ),
    "later mini-batches take a moved policy as the old one": Fault(
        "train/rl/grpo.py", "for micro in rescored:", "for micro in []:", "train/test_algorithms.py"
    ),
    "discarded rollouts cost no FLOPs": Fault(
        "train/rl/step.py", "self.count(groups,", "self.count(batch,", "train/test_rl_recipes.py"
    ),
    "a step with no signal moves the weights": Fault(
        "train/rl/grpo.py", "lr *= _lr_share(", "_lr_share(", "train/test_rl_recipes.py"
    ),
    "RL trains on test puzzles": Fault(
        "train/rl/puzzle_choice.py",
        'settings.puzzles, "train")',
        'settings.puzzles, "test")',
        "train/test_rl.py",
    ),
    "RL validates on test puzzles": Fault(
        "train/rl/step.py",
        'settings.puzzles, "val"',
        'settings.puzzles, "test"',
        "train/test_rl.py",
    ),
    "test positions stay in pretraining": Fault(
        "domains/chess/puzzles/held_out.py",
        '= ("val", "test")',
        '= ("val",)',
        "domains/chess/data/test_games.py domains/chess/data/test_puzzles.py verify",
    ),
    "a test position's mirror image is pretrained on": Fault(
        "domains/chess/puzzles/held_out.py",
        'if prompt == "position"',
        "if False",
        "domains/chess/data/test_positions.py",
    ),
    "a test puzzle's mirror image is a training puzzle": Fault(
        "domains/chess/puzzles/build_set.py",
        "images.min(axis=1)",
        "images[:, 0].copy()",
        "domains/chess/data/test_positions.py",
    ),
    "a position's own tokens are scored": Fault(
        "model/batch.py",
        "Group(row[: end[0]], [row[end[0] :]])",
        "Group((), [row])",
        "domains/chess/test_position_models.py",
    ),
    "a replayed batch after resuming": Fault(
        "train/checkpoints.py",
        'return state["step"]',
        'return state["step"] - 1',
        "train/test_loop.py",
    ),
    "a branch rereads its trunk's games": Fault(
        "train/pretrain.py",
        "first_game=place.next_game",
        "first_game=0",
        "train/test_pretrain.py",
    ),
    "a wrong FLOP factor": Fault(
        "model/sizes.py", "2 if has_reference else 1", "2", "train/test_rl.py"
    ),
    "validation loss counts <bos>": Fault(
        "eval/loss.py",
        "sum(each.outputs for each in batches)",
        "sum(map(len, ranks.share(rows)))",
        "train/test_pretrain.py",
    ),
    "ranks' gradients are averaged twice": Fault(
        "train/learner.py", "loss * ranks.world_size()", "loss", "train/test_ranks.py"
    ),
    "the sampler's positions are off by one": Fault(
        "sampling/sampler.py", "rollout_B] + cursor_B\n", "rollout_B] + cursor_B + 1\n", "model"
    ),
    "the decode kernel reads past a prefix's end": Fault(
        "sampling/decode_kernel.py",
        "i < prefix_pages, prefix_length,",
        "i < prefix_pages, prefix_length + 1,",
        "model/test_decode_kernel.py",
    ),
    "flash attention gives every row the first prefix": Fault(
        "model/flash.py", "len(rows) + group]", "len(rows) + 0 * group]", "model/test_gpu_paths.py"
    ),
    "the paged sampler keeps its first weights": Fault(
        "sampling/decoder.py",
        "    _kept[0].load_weights(model)",
        "        _kept[0].load_weights(model)",
        "model/test_gpu_paths.py",
    ),
    "the CPU's attention sees the next token": Fault(
        "model/cpu/tiled_attention.py",
        "range(n + 1, end)",
        "range(n + 2, end)",
        "model/test_cpu_kernels.py",
    ),
    "the CPU's attention drops a prompt's gradient": Fault(
        "model/cpu/tiled_attention.py",
        "key_grad[keys], True)",
        "key_grad[keys], False)",
        "model/test_cpu_kernels.py",
    ),
    "the self-check passes anything": Fault(
        "sampling/fast_paths.py",
        "if not stray.is_rounding:",
        "if False:",
        "model/test_self_check.py",
    ),
    "every step draws the same random numbers": Fault(
        "train/rl/step.py",
        '"rollouts", step, first + i)',
        '"rollouts", first + i)',
        "train/test_rl.py",
    ),
    "an unlisted mate scores nothing": Fault(
        "domains/chess/judging.py",
        "if move[-1] == MATE:",
        "if False:",
        "domains/chess/test_chess.py",
    ),
    "a biased pass@k": Fault("eval/scores.py", "np.arange(k)", "np.zeros(k)", "eval"),
    "every checkpoint is scored with the last weights": Fault(
        "model/weights.py",
        "load_file(path / WEIGHTS)",
        "load_file(folder / WEIGHTS)",
        "eval verify",
    ),
    "intervals ignore that puzzles share a game": Fault(
        "domains/chess/task.py",
        'f"{problem.game % 2**64:016x}"',
        "problem.id",
        "eval domains/chess/test_chess.py",
    ),
    "the table pools the test sets": Fault(
        "store/index.py",
        '"accuracy": sources[primary][',
        '"accuracy": point[',
        "report study/test_kinds.py",
    ),
    "a held-out run is fitted too": Fault(
        "fit/held_out.py", "y, np.array(folds),", "y, np.array(folds) | True,", "fit/test_fit.py"
    ),
    "arms are pooled": Fault(
        "fit/fit_data.py", "run.arm == arm and not run", "not run", "fit/test_fit.py"
    ),
    "SFT trains on validation puzzles": Fault(
        "domains/chess/task.py",
        '"train" if split == "sft"',
        '"val" if split == "sft"',
        "train/test_sft.py",
    ),
    "the reference model moves with the policy": Fault(
        "train/rl/step.py",
        "_card = load_model(settings.init, runtime)",
        "_card = policy.model, policy.card",
        "train/test_rl.py",
    ),
    "eval ignores its temperature": Fault(
        "eval/evaluate.py",
        "settings.temperature, length)\n            # Likelihoods",
        "1.0, length)\n            # Likelihoods",
        "eval verify",
    ),
    "a study's seeds share one RL seed": Fault(
        "study/stage_nodes.py",
        "seed=run.stage_seed(self.settings),\n            lr_from=self._picked_lr(run, stage)",
        "lr_from=self._picked_lr(run, stage)",
        "study/test_study.py",
    ),
    "a branch's FLOPs leave out its trunk's": Fault(
        "train/pretrain.py",
        "params, settings.tokens)",
        "params, settings.tokens - start)",
        "train/test_pretrain.py",
    ),
    "branches of a trunk count as independent": Fault(
        "fit/clusters.py", "run.last.trunk or (", "(", "fit/test_fit.py"
    ),
    "sizes that share an order of data count as independent": Fault(
        "fit/clusters.py", "run.last.data_order or seed or ", "", "fit/test_questions.py"
    ),
    "variants are compared without allowing for their loss": Fault(
        "fit/equal_loss.py",
        "    if data.is_loss_matched:",
        "    if True:",
        "fit/test_questions.py",
    ),
    "no significant difference passes for equivalence": Fault(
        "fit/questions.py",
        "if not is_within(_interval(c), margin)]",
        "if is_beyond(_interval(c), 0)]",
        "fit/test_questions.py",
    ),
    "the gain from RL includes the SFT accuracy": Fault(
        "fit/questions.py", "accuracy - data.sft", "accuracy", "fit/test_questions.py"
    ),
    "perfect ranks from three trunks are certain": Fault(
        "fit/trend.py", " + by_chance / len(refits)", "", "fit/test_questions.py"
    ),
    "a fixed answer is no floor": Fault(
        "fit/assumptions.py", ", row.fixed_answer or 0)", ")", "fit/test_questions.py"
    ),
    "an arm's difference has the wrong sign": Fault(
        "fit/arms.py", "gaps[kept].mean()", "-gaps[kept].mean()", "fit/test_fit.py"
    ),
    "a cut-off math answer is judged": Fault(
        "domains/math/task.py",
        "response[-1] not in self.tokenizer.ends",
        "False",
        "domains/math/test_math.py",
    ),
    "a study pretrains on uncleaned games": Fault(
        "study/stage_nodes.py",
        "return self.data.corpus",
        "return self.data.all_games",
        "study/test_study.py",
    ),
}


def first_failure(fault: Fault) -> str | None:
    """The first test that fails with the fault in place."""
    with tempfile.TemporaryDirectory() as folder:
        package = shutil.copytree(ROOT / "chesslm", Path(folder, "chesslm"))
        for name in ("conf", "slurm"):
            shutil.copytree(ROOT / name, package / name)
        code = (package / fault.file).read_text(encoding="utf-8")
        if code.count(fault.right) != 1:
            sys.exit(f"{fault.file} does not hold {fault.right!r} exactly once.")
        (package / fault.file).write_text(code.replace(fault.right, fault.wrong), encoding="utf-8")
        tests = [str(ROOT / "tests" / name) for name in fault.tests.split()]
        command = [sys.executable, "-m", "pytest", "--exitfirst", "--quiet", *tests]
        environment = os.environ | {"PYTHONPATH": folder}
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    failed = re.search(r"^FAILED \S*::(\w+)", done.stdout, re.MULTILINE)
    if done.returncode and not failed:
        sys.exit(f"The tests did not get as far as a verdict:\n{done.stdout[-2000:]}")
    return failed[1] if failed else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a pattern for the names of the faults to plant")
    pattern, missed = parser.parse_args().only, 0
    for name in (name for name in FAULTS if re.search(pattern, name)):
        test = first_failure(FAULTS[name])
        print(f"{name}: {f'caught by {test}' if test else 'MISSED'}", flush=True)
        missed += test is None
    sys.exit(missed > 0)


if __name__ == "__main__":
    main()
