"""`chesslm.run`, a loaded model, and the example notebook."""

import base64
import functools
import html
import importlib
import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import chess
import hydra
import numpy as np
import pytest
import torch
from IPython.core.interactiveshell import InteractiveShell

import chesslm as package
from chesslm import cli, commands, stages
from chesslm.domains.chess.rules.tokens import VOCABULARY
from chesslm.model.huggingface import to_transformers
from chesslm.sampling.fast_paths import load_model
from chesslm.store.contract import read_config, read_manifest, read_metrics
from chesslm.store.saved_functions import save_function
from chesslm.store.user_code import UserCode
from chesslm.utils import plugins
from chesslm.utils.errors import UserError
from chesslm.utils.files import read_json, read_jsonl
from tests.domains import sorting

NOTEBOOK = Path(__file__).parents[1] / "examples/one_run.ipynb"
SMALL = {"steps": 1, "prompts": 2, "group_size": 2, "eval_puzzles": 1, "eval_samples": 1}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cell(tmp_path, monkeypatch):
    """Runs a cell as a notebook's kernel does, and gives its value."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell replaces it
    shell = InteractiveShell.instance()

    def run(source):
        done = shell.run_cell(source)
        done.raise_error()
        return done.result

    yield run
    InteractiveShell.clear_instance()


def pieces_drawn(page):
    """For each board in some HTML, its pieces as python-chess prints them."""
    images = re.findall(r"base64,([^\"]+)", page)
    return [re.search(r"<pre>(.*)</pre>", base64.b64decode(x).decode(), re.S)[1] for x in images]


def test_python_values_mean_what_the_command_line_does(monkeypatch):
    seen = []
    monkeypatch.setattr(stages, "execute", lambda _, settings: seen.append(settings))
    package.run(
        "study",
        out=Path("it's ${seed}, é"),
        sizes=("100k", "1m"),
        budgets=np.array([1e6, 2e6]),
        seeds=np.int64(2),
        rl={"lr": 1e-5, "eval_puzzles": None, "wandb_group": "a, é"},
        sweep={"rl.reward": ["solved", "progress"]},
        per_size={"1m": {"sft.epochs": 2}},
        **{"pretrain.val_tokens": "1e6", "puzzle_set.history": [Path("a b"), "c,d"]},
    )
    words = [r"out=it's \${seed}, é", "sizes=[100k,1m]", "budgets=[1e6,2e6]", "seeds=2"]
    words += ["rl={lr:1e-5,eval_puzzles:null,wandb_group:'a, é'}", "per_size.1m.sft.epochs=2"]
    words += ["pretrain.val_tokens=1e6"]
    words += ["sweep.rl.reward=[solved,progress]", "puzzle_set.history=['a b','c,d']"]
    assert seen == [commands.parse("study", words)] and seen[0].out.name == "it's ${seed}, é"


@pytest.mark.parametrize("keys", [{"stpes": 3}, {"steps": 0}, {"like": "nowhere"}, {}])
def test_errors_are_the_command_lines(keys):
    keys = keys | {"init": "a", "puzzles": "b", "out": "c"}
    with pytest.raises(UserError) as typed:
        cli.run(["rl", *(f"{key}={value}" for key, value in keys.items())])
    with pytest.raises(UserError, match=re.escape(str(typed.value))):
        package.run("rl", **keys)


def test_it_runs_inside_a_hydra_application():
    with hydra.initialize_config_dir(str(Path.cwd()), version_base="1.3"):
        result = package.run("problems", source="arithmetic", problems=40, out="made")
        assert hydra.compose(overrides=["+a=1"]) == {"a": 1}
    assert result == read_json(Path("made/result.json"))


def test_a_file_that_was_edited_since_its_import_runs_as_recorded(finetuned, puzzles):
    keys = {"init": finetuned, "puzzles": puzzles, "reward": "edited_later:pays", **SMALL}
    Path("edited_later.py").write_text("def pays(episode): return 1\n")
    importlib.invalidate_caches()
    imported = plugins.choose("reward", "edited_later:pays")
    Path("edited_later.py").write_text("def pays(episode): return 7\n")
    with ThreadPoolExecutor(1) as pool:  # where no signal handler can be set
        pool.submit(package.run, "rl", **keys, out="run").result()
    assert read_metrics(Path("run"))[-1]["reward"] == 7
    assert sys.modules["edited_later"].pays is imported
    with pytest.raises(UserError, match="has been edited since"):
        save_function("reward", imported)


def test_a_cells_function_is_saved_with_all_that_it_uses(cell):
    cell("import math as m\nfrom statistics import fmean\nPAY = {'a': 1.5, 'b': -m.inf}\nK = 2")
    cell("def helper(x, k=K): return x if x < 3 else k * helper(x - 1)")
    cell("def make(shift):\n    return lambda x: fmean(helper(x) + v for v in [PAY['a'], shift])")
    names = set()
    for change in ("pass", "K = 3", "PAY['a'] = 2", "def helper(x): return m.sqrt(x)"):
        function = cell(f"{change}\nmake(4)")
        name = save_function("reward", function)
        importlib.invalidate_caches()
        assert plugins.choose("reward", name)(5) == function(5)
        names.add((name, UserCode("reward", name).digest()))
    assert len(names) == 3  # helper kept the K that it was defined with


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("engine = object()\nlambda episode: engine", "engine is of type object"),
        ("(lambda e: 1, lambda e: 2)[1]", "several lambdas"),
        ("n = 0\ndef f(e):\n    global n\n    n += 1\nf", "outside itself"),
        ("eval('lambda e: 1')", "has not kept the source"),
    ],
)
def test_a_function_that_cannot_be_recorded_is_refused(source, message, cell):
    with pytest.raises(UserError, match=message):
        package.run("rl", reward=cell(source))
    with pytest.raises(UserError, match="is of type partial"):
        package.run("rl", reward=functools.partial(max, 1))


def test_attempts_are_evals_and_logprobs_are_transformers(finetuned, puzzles, cpu):
    package.run(
        "eval", init=finetuned, puzzles=puzzles, split="train", limit=12, samples=4, out="e"
    )
    model, qwen3 = package.load_model(finetuned), to_transformers(load_model(finetuned, cpu)[0])
    by_id = {each.id: each for each in package.load_puzzles(puzzles, "train")}
    for score in read_jsonl(Path("e/scores.jsonl")):
        rollouts = model.attempt(by_id[score["id"]], samples=4)
        assert rollouts[0].response == score["first_response"]
        assert sorted(x.stop for x in rollouts) == sorted(
            stop for stop, count in score["stops"].items() for _ in range(count)
        )
        assert len(model.token_logprobs(rollouts[0])) == rollouts[0].sampled_tokens

    def expected(names):
        ids = torch.tensor([[0, *map(VOCABULARY.index, names)]])
        return qwen3(ids).logits[0, :-1].log_softmax(1).gather(1, ids[0, 1:, None])[:, 0].tolist()

    names, logprobs = zip(*model.token_logprobs("1. e4 d5 2. exd5"), strict=True)
    assert " ".join(names) == "P e2 e4 P d7 d5 P e4 x d5"
    assert logprobs == pytest.approx(expected(names), abs=1e-4)
    game = [token for token, _ in model.token_logprobs(rollouts[0].problem["history"])] + ["<T>"]
    names, logprobs = zip(*model.token_logprobs(rollouts[0])[:3], strict=True)
    assert logprobs == pytest.approx(expected([*game, *names])[len(game) :], abs=1e-4)

    board = chess.Board()
    board.push_san("e4")
    assert pieces_drawn(model.rollouts("e4", samples=8)._repr_html_()) == [str(board)] * 8
    for bad in (lambda: model.attempt("e4"), lambda: model.token_logprobs(rollouts)):
        with pytest.raises(ValueError, match="Give"):
            bad()


def test_a_math_model_shows_text_and_keeps_it_text():
    row = {"question": "Is <script>1</script> & 2 more $3?", "answer": "#### 3"}
    Path("test.jsonl").write_text(json.dumps(row))
    package.run("problems", source="arithmetic", problems=40, test="test.jsonl", out="problems")
    package.run("text", source="arithmetic", tokens=3e3, vocab_size=300, val_share=0.1, out="text")
    package.run("pretrain", games="text", model="100k", tokens=300, val_tokens=100, out="model")
    model = package.load_model("model")
    (problem,) = [x for x in package.load_puzzles("problems", "test") if "script" in repr(x)]
    scored = model.token_logprobs(row["question"])
    assert "".join(each.token for each in scored) == row["question"]
    (rollout,) = model.attempt(problem, max_new_tokens=3)
    assert html.escape(row["question"]) in problem._repr_html_()
    assert html.escape(rollout.response) in rollout._repr_html_()
    assert "<img" not in rollout._repr_html_() and "&lt;" in scored._repr_html_()


def test_a_domain_with_named_tokens_needs_no_code_to_be_scored():
    assert sorting.DOMAIN.encode("3 1 =", None) == [sorting.BOS, *sorting.encode("31=")]
    with pytest.raises(ValueError, match="'31' is not a token"):
        sorting.DOMAIN.encode("31 =", None)


def test_the_example_notebook(cell, finetuned, puzzles, monkeypatch):
    run = Path("out/demo/rl/300k-1.6M-s0").absolute()
    package.run("rl", init=finetuned, puzzles=puzzles, **SMALL | {"prompts": 12}, out=run)
    Path("out/demo/puzzles").symlink_to(puzzles)
    Path("examples").mkdir()
    monkeypatch.chdir("examples")
    cells = [each for each in read_json(NOTEBOOK)["cells"] if each["cell_type"] == "code"]
    assert not any(each["outputs"] or each["execution_count"] for each in cells)
    shown = [cell("".join(each["source"])) for each in cells]

    board = chess.Board()
    for move in cell("puzzle.record['history']").split():
        board.push_uci(move)
    assert pieces_drawn(shown[0]._repr_html_())[0] == str(board)
    assert len(pieces_drawn(shown[1]._repr_html_())) == 4
    puzzles = cell("puzzles")
    assert len(pieces_drawn(puzzles._repr_html_())) == repr(puzzles).count("<puzzle") < len(puzzles)

    new = Path("../out/notebook/legal_bonus")
    paid = {(line["stop"], round(line["reward"], 6)) for line in read_jsonl(new / "rollouts.jsonl")}
    assert all(reward == {"solved": 1, "wrong": 0.2}.get(stop, 0) for stop, reward in paid)
    name = read_config(new)["reward"]
    assert read_manifest(new)["functions"] == {"reward": UserCode("reward", name).digest()}
    assert "BONUS = 0.2" in UserCode("reward", name).file.read_text()
    cell(f"BONUS, new = 0.3, '{new}'")
    with pytest.raises(UserError, match="has other settings"):
        cell("chesslm.run('rl', like=new, reward=legal_bonus, out=new)")
