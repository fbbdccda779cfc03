from types import SimpleNamespace

import chess
import pyarrow.parquet as pq
import pytest
import torch

from chesslm.data.trace_store import StoredExamples
from chesslm.domains.chess.puzzles.puzzle import load_puzzles
from chesslm.domains.chess.rules import tokens
from chesslm.domains.chess.rules.tokens import to_uci
from chesslm.model.huggingface import to_transformers
from chesslm.sampling.fast_paths import load_model
from chesslm.store.contract import read_config
from chesslm.tasks.domains import task_of
from chesslm.train import rates
from chesslm.train.sft import pack_examples
from chesslm.utils.files import read_json, read_jsonl


@pytest.fixture(scope="module")
def trees(chesslm, shared, pretrained, puzzles):
    keys = {"examples": 40, "first_moves": 6, "lines": 3, "plies": 3}
    chesslm("traces", init=pretrained, puzzles=puzzles, **keys, out=shared / "trees")
    return shared / "trees"


def examples_of(folder):
    return pq.read_table(folder / "traces.parquet").to_pylist()


def test_tree_lines_are_legal_distinct_leaves_that_hold_the_solution(trees, puzzles):
    by_id = {puzzle.id: puzzle for puzzle in load_puzzles(puzzles, "train")}
    pawn_moves, solution_places = 0, set()
    for example in examples_of(trees):
        puzzle = by_id[example["id"]]
        assert example["prompt"] == [tokens.BOS, *puzzle.history, tokens.THINK]
        trace = bytes(example["response"]).partition(bytes([tokens.END_THINK]))[0]
        lines = trace.split(bytes([tokens.SEPARATOR]))
        for line in lines:
            assert b"".join(tokens.split_moves(line)) == line
            board = chess.Board()
            for move in to_uci(puzzle.history + line):
                board.push_uci(move)
            assert sum(other.startswith(line) for other in lines) == 1
            pawn_moves += line[0] == tokens.PAWN
        first_moves = list(dict.fromkeys(tokens.split_moves(line)[0] for line in lines))
        assert len(first_moves) <= 6 and b"".join(puzzle.solution) in lines
        solution_places.add(first_moves.index(puzzle.solution[0]))
    assert pawn_moves > 0
    assert len(solution_places) >= 3  # its place in the list gives nothing away


def test_loss_falls_on_the_models_own_tokens_only(trees, tiny_model):
    examples = examples_of(trees)[:12]
    qwen3, total, count, replies = to_transformers(tiny_model), 0.0, 0, 0
    for example in examples:
        # Found afresh from the text: a reply is the move after each <call_env> but the last.
        labels = [-100] * len(example["prompt"])
        for turn, part in enumerate(bytes(example["response"]).split(bytes([tokens.CALL_ENV]))):
            reply = tokens.MOVE.match(part).end() if turn and part[0] != tokens.EOS else 0
            labels += [-100] * reply + [*part[reply:], tokens.CALL_ENV]
            replies += reply
        labels = torch.tensor([labels[:-1]])
        ids = torch.tensor([example["prompt"] + example["response"]])
        total += qwen3(ids, labels=labels).loss.item() * (labels >= 0).sum().item()
        count += (labels >= 0).sum().item()
    micros = pack_examples([StoredExamples(trees)[i] for i in range(12)], 300, pin_memory=False)
    ours = sum(-(tiny_model(micro.batch) * micro.weight_N).sum().item() for micro in micros)
    assert replies > 0 and len(micros) > 1
    assert ours == pytest.approx(total / count, rel=1e-5)


def test_sft_and_sampling_build_the_same_prompt(chesslm, pretrained, trees, puzzles, tmp_path, cpu):
    chesslm("sft", init=pretrained, traces=trees, epochs=1, out=tmp_path)
    model, card = load_model(tmp_path, cpu)
    prompts = {p.id: task_of(card).prompt(p) for p in load_puzzles(puzzles, "train")}
    assert all(example["prompt"] == prompts[example["id"]] for example in examples_of(trees))
    assert model.shape.rope_base == load_model(pretrained, cpu)[0].shape.rope_base


@pytest.mark.gpu
def test_sft_learns_and_counts_its_flops(finetuned, pretrained, traces):
    losses = [line["loss"] for line in read_jsonl(finetuned / "metrics.jsonl")]
    assert sum(losses[-5:]) < 0.5 * sum(losses[:5])
    seen = read_config(finetuned)["epochs"] * sum(
        len(e["prompt"]) + len(e["response"]) - 1 for e in examples_of(traces)
    )
    params = read_json(pretrained / "result.json")["params"]
    assert read_json(finetuned / "result.json")["flops"] == 6 * params * seen


def test_the_seed_decides_the_weights(chesslm, pretrained, traces, tmp_path):
    keys = {"init": pretrained, "traces": traces, "epochs": 1, "context": 80}
    results = [
        chesslm("sft", seed=s, **keys, out=tmp_path / str(i)) for i, s in enumerate((0, 0, 1))
    ]
    first, again, other = (result["weights_sha256"] for result in results)
    assert first == again != other
    assert results[0]["dropped"] == sum(
        len(e["prompt"]) + len(e["response"]) > 80 for e in examples_of(traces)
    )


def test_the_best_rate_on_validation_is_picked_and_used(
    chesslm, pretrained, traces, puzzles, tmp_path, monkeypatch, caplog
):
    keys = {"init": pretrained, "traces": traces, "epochs": 1, "context": 80}
    trials = {lr: tmp_path / f"lr {lr}" for lr in (3e-3, 1e-3, 2e-3)}
    hashes = {
        lr: chesslm("sft", lr=lr, **keys, out=out)["weights_sha256"] for lr, out in trials.items()
    }
    planted, splits = iter([0.2, 0.1, 0.3, 0.2, 0.1]), set()
    scorer = SimpleNamespace(score=lambda *a, seed: splits.update(p.split for p in a[1]))
    monkeypatch.setattr(rates, "evaluate", scorer)
    monkeypatch.setattr(rates, "summarise", lambda _: {"pass@1": next(planted), "pass@1_ci": []})

    def pick(name, count):
        listed = ",".join(map(str, list(trials.values())[:count]))
        return chesslm("rates", trials=f"[{listed}]", puzzles=puzzles, widen=0, out=tmp_path / name)

    assert not pick("inner", 3)["at_edge"] and "edge" not in caplog.text and splits == {"val"}
    used = chesslm("sft", lr_from=tmp_path / "inner", **keys, out=tmp_path / "used")
    assert (used["lr"], used["weights_sha256"]) == (2e-3, hashes[2e-3])
    assert chesslm("sft", like=tmp_path / "used", lr=5e-3, out=tmp_path / "own")["lr"] == 5e-3
    assert pick("edge", 2)["at_edge"] and "edge of those tried" in caplog.text
