import json
import shutil

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers

from chesslm.data.tables import read_table
from chesslm.data.vocabulary import read_vocabulary
from chesslm.domains.chess.puzzles.puzzle import load_puzzles
from chesslm.domains.chess.rules import tokens
from chesslm.domains.chess.rules.tokens import from_text
from chesslm.domains.math.tokenizer import Tokenizer
from chesslm.model import transformer
from chesslm.model.batch import Batch, Group
from chesslm.sampling.fast_paths import load_model
from chesslm.sampling.sampler import Request, sample
from chesslm.tasks.policy import Policy, Sampling
from chesslm.utils.errors import UserError
from chesslm.utils.files import read_json

SHAPE = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
SHAPE |= {"num_key_value_heads": 2, "initializer_range": 0.2}
LLAMA_3 = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0, "low_freq_factor": 1.0}
LLAMA_3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 64}


def assert_same_logits(folder, theirs, cpu, length=200):
    model, _ = load_model(folder, cpu)
    row = np.random.default_rng(1).integers(model.shape.vocab_size, size=length)
    batch = Batch([Group((), [row])])
    ours = model.logits(batch.tokens_N, batch.positions_N, batch.attend, batch.outputs)
    torch.testing.assert_close(
        ours, theirs(torch.tensor(row[None, :-1])).logits[0], atol=2e-4, rtol=0
    )


def reloaded(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def save_as_the_paper_does(folder, size, **changes):
    """transformers 4's config, a vocab.json, and a tokenizer that only exists as code."""
    torch.manual_seed(0)
    config = transformers.Qwen3Config(
        vocab_size=size, head_dim=128, tie_word_embeddings=True, **SHAPE
    )
    transformers.Qwen3ForCausalLM(config).to(torch.bfloat16).save_pretrained(folder)
    stored = read_json(folder / "config.json") | {"rope_theta": 1e6} | changes
    del stored["rope_parameters"]
    (folder / "config.json").write_text(json.dumps(stored))
    (folder / "vocab.json").write_text(
        json.dumps({n: i for i, n in enumerate(tokens.VOCABULARY[:size])})
    )
    (folder / "tokenizer.py").write_text("raise SystemExit('this must not run')")
    (folder / "tokenizer_config.json").write_text(
        '{"auto_map": {"AutoTokenizer": ["tokenizer.T", null]}}'
    )
    return folder


@pytest.fixture(scope="module")
def text(chesslm, tmp_path_factory):
    out = tmp_path_factory.mktemp("text")
    chesslm("text", source="arithmetic", tokens=2e4, vocab_size=400, val_share=0.05, out=out)
    return out


@pytest.fixture(scope="module")
def exported_text(chesslm, text, tmp_path_factory):
    out = tmp_path_factory.mktemp("exported")
    chesslm("pretrain", games=text, model="100k", tokens=4000, out=out / "model")
    chesslm("export", init=out / "model", out=out / "hf")
    return out


def test_an_exported_chess_model_has_equal_logits_ids_and_a_true_card(
    chesslm, finetuned, puzzles, cpu, tmp_path
):
    scores = chesslm("eval", init=finetuned, puzzles=puzzles, samples=2, out=tmp_path / "eval")
    chesslm("export", init=finetuned, scores=tmp_path / "eval", out=tmp_path / "hf")
    assert_same_logits(finetuned, reloaded(tmp_path / "hf"), cpu)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "hf")
    extra = from_text("O-O-O+ Pe7xd8=Q# O-O <T> <sep> </T> <call_env> <eos>")
    for puzzle in load_puzzles(puzzles, "val"):
        ids = tokenizer(tokens.to_text(puzzle.history + extra)).input_ids
        assert ids == [0, *puzzle.history, *extra]
        assert tokenizer.pad_token_id not in tokenizer(tokens.to_text(puzzle.history)).input_ids
    card = huggingface_hub.ModelCard.load(tmp_path / "hf/README.md").text
    loss = read_json(finetuned / "model.json")["pretraining"]["val_loss"]
    assert all(
        x in card for x in (f"{loss:.4f}", f"{scores['pass@1']:.1%}", "selfplay", "synthetic")
    )
    back = chesslm("import", input=tmp_path / "hf", out=tmp_path / "back")
    assert (back["weights_sha256"], back["style"]) == (scores["weights_sha256"], "tree")
    assert back["val_loss"] == loss

    changed = reloaded(tmp_path / "hf")
    changed.model.norm.weight.data *= 2
    shutil.copytree(
        tmp_path / "hf", tmp_path / "tuned", ignore=shutil.ignore_patterns("manifest.json")
    )
    changed.save_pretrained(tmp_path / "tuned")
    back = chesslm("import", input=tmp_path / "tuned", out=tmp_path / "tuned-back")
    assert back["style"] == "tree" and back.get("val_loss") is None


def test_a_card_never_states_another_models_scores(
    chesslm, pretrained, finetuned, puzzles, tmp_path
):
    chesslm("eval", init=pretrained, puzzles=puzzles, samples=1, out=tmp_path / "eval")
    with pytest.raises(UserError, match="other weights"):
        chesslm("export", init=finetuned, scores=tmp_path / "eval", out=tmp_path / "hf")


def test_an_exported_text_model_has_equal_logits_and_prompts(exported_text, text, cpu):
    assert_same_logits(exported_text / "model", reloaded(exported_text / "hf"), cpu)
    ours, question = Tokenizer(read_vocabulary(text)), "Zoë has 12 figs. How many?"
    theirs = transformers.AutoTokenizer.from_pretrained(exported_text / "hf")
    chat = theirs.apply_chat_template(
        [{"role": "user", "content": question}], add_generation_prompt=True
    )
    assert chat["input_ids"] == ours.prompt(question)
    assert theirs(question).input_ids == ours.documents([question])[0][:-1]
    assert ours.eos not in ours.prompt("What is <eos>?")


@pytest.mark.parametrize(
    "config",
    [
        transformers.LlamaConfig(
            vocab_size=420, tie_word_embeddings=False, rope_parameters=LLAMA_3, **SHAPE
        ),
        transformers.Qwen3Config(vocab_size=400, tie_word_embeddings=False, head_dim=16, **SHAPE),
    ],
    ids=["llama", "qwen3"],
)
def test_a_text_checkpoint_goes_in_and_out_unchanged(
    chesslm, config, exported_text, text, cpu, tmp_path
):
    theirs = transformers.AutoModelForCausalLM.from_config(config)
    theirs.save_pretrained(tmp_path / "hf", max_shard_size="40KB")
    transformers.AutoTokenizer.from_pretrained(exported_text / "hf").save_pretrained(
        tmp_path / "hf"
    )
    result = chesslm("import", input=tmp_path / "hf", out=tmp_path / "in")
    assert result["params"] == theirs.num_parameters()
    assert_same_logits(tmp_path / "in", theirs, cpu)
    greedy = sample(
        load_model(tmp_path / "in", cpu)[0], cpu, [Request([5, 6, 7], [()], (0,))], 12, 0
    )
    expected = theirs.generate(torch.tensor([[5, 6, 7]]), max_new_tokens=12, eos_token_id=None)
    assert greedy[0][0].tokens == expected[0, 3:].tolist()
    chesslm("export", init=tmp_path / "in", out=tmp_path / "out")
    assert_same_logits(tmp_path / "in", reloaded(tmp_path / "out"), cpu)
    stored = read_json(tmp_path / "out/config.json")
    del stored["rope_parameters"]  # which transformers 4 does not read
    (tmp_path / "out/config.json").write_text(json.dumps(stored))
    assert_same_logits(tmp_path / "in", reloaded(tmp_path / "out"), cpu)


def test_the_papers_layout_from_a_hub_subfolder(
    chesslm, games, puzzles, cpu, tmp_path, monkeypatch
):
    yarn = {"type": "yarn", "factor": 3.0, "original_max_position_embeddings": 1024}
    base = save_as_the_paper_does(tmp_path / "abc/model_20m_0.08B", 81)
    tuned = save_as_the_paper_does(
        tmp_path / "abc/model_20m_16B", 85, rope_scaling=yarn, max_position_embeddings=3072
    )
    asked = []
    monkeypatch.setattr(
        huggingface_hub,
        "snapshot_download",
        lambda name, **keys: asked.append(keys) or tmp_path / "abc",
    )
    result = chesslm(
        "import", input="lab/Models/model_20m_0.08B", games=games, out=tmp_path / "base"
    )
    assert (result["style"], result["tokens"]) == ("base", 80_000_000) and result["val_loss"] > 3
    paths = [
        "model_20m_0.08B/model.safetensors",
        "model_20m_16B/model.safetensors",
        "model_20m_0.08B/tokenizer.py",
    ]
    patterns = asked[0]["allow_patterns"], asked[0]["ignore_patterns"]
    fetched = huggingface_hub.utils.filter_repo_objects(
        paths, allow_patterns=patterns[0], ignore_patterns=patterns[1]
    )
    assert list(fetched) == paths[:1]
    assert_same_logits(tmp_path / "base", reloaded(base), cpu)
    assert chesslm("import", input=tuned, out=tmp_path / "tuned")["style"] == "tree"
    assert load_model(tmp_path / "tuned", cpu)[0].shape.rope_gain == pytest.approx(
        1 + 0.1 * np.log(3)
    )
    assert_same_logits(tmp_path / "tuned", reloaded(tuned), cpu, length=1200)
    keys = {"puzzles": puzzles, "samples": 1, "max_new_tokens": 24, "limit": 2}
    assert chesslm("eval", init=tmp_path / "tuned", **keys, out=tmp_path / "e")[
        "may_be_contaminated"
    ]


def test_the_papers_scoring_has_yarn_and_no_bos(chesslm, puzzles, traces, cpu, tmp_path):
    yarn = {"type": "yarn", "factor": 3.0, "original_max_position_embeddings": 1024}
    theirs = save_as_the_paper_does(tmp_path / "hf", 85, rope_scaling=yarn)
    chesslm("import", input=theirs, bos=False, out=tmp_path / "in")
    policy, puzzle = Policy.load(tmp_path / "in", cpu), load_puzzles(puzzles, "val")[0]
    (group,) = policy.attempt([puzzle], Sampling(1, 0, 1), [(0,)])
    prompt = [*puzzle.history, tokens.THINK]
    assert group.prompt == prompt
    assert group.rollouts[0].tokens == [
        reloaded(theirs)(torch.tensor([prompt])).logits[0, -1].argmax()
    ]
    chesslm("export", init=tmp_path / "in", out=tmp_path / "out")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    assert tokenizer(tokens.to_text(bytes(prompt))).input_ids == prompt
    chesslm("sft", init=tmp_path / "in", traces=traces, tokens=200, out=tmp_path / "sft")
    assert (
        Policy.load(tmp_path / "sft", cpu).task.prompt(puzzle)[0] == tokens.BOS
    )  # as in its traces


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}, "This is a GPT2LMHeadModel"),
        ({"attention_bias": True}, "has attention_bias"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2.0}}, "dynamic RoPE"),
        ({"num_hidden_layers": 3, "layer_types": None}, "lacks weights"),
        ({"num_hidden_layers": 1, "layer_types": None}, "unknown weights"),
    ],
)
def test_what_would_not_be_the_same_model_is_refused(chesslm, tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        chesslm(
            "import",
            input=save_as_the_paper_does(tmp_path / "hf", 81, **changes),
            out=tmp_path / "out",
        )


def test_chess_and_text_do_not_mix(chesslm, exported_text, traces, puzzles, tmp_path):
    model = exported_text / "model"
    with pytest.raises(UserError, match="not in the tokens of"):
        chesslm("sft", init=model, traces=traces, out=tmp_path / "sft")
    with pytest.raises(UserError, match="expected problems"):
        chesslm("eval", init=model, puzzles=puzzles, out=tmp_path / "eval")


def test_a_released_chat_model_answers_gsm8k_as_it_does_in_transformers(
    chesslm, real_data, cpu, tmp_path
):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        chesslm("import", input=name, out=tmp_path)
    except UserError as error:
        if "the hub did not give it" not in str(error):
            raise
        pytest.skip(str(error))
    rows = read_table(real_data / "math/gsm8k-test.jsonl.zst", ["question"])
    question = next(rows).cells["question"]
    model, card = load_model(tmp_path, cpu)
    prompt = Tokenizer(card.vocabulary).prompt(question)
    chat = transformers.AutoTokenizer.from_pretrained(name).apply_chat_template(
        [{"role": "user", "content": question}], add_generation_prompt=True, return_tensors="pt"
    )
    ((ours,),) = sample(model, cpu, [Request(prompt, [()], (0,))], 16, 0)
    assert prompt + ours.tokens == reloaded(name).generate(**chat, max_new_tokens=16)[0].tolist()


def test_an_edited_model_cannot_leave_as_another(chesslm, pretrained, tmp_path, monkeypatch):
    monkeypatch.setattr(transformer, "rotate", lambda x_NHD, cos, sin: x_NHD)
    with pytest.raises(UserError, match="not the same model"):
        chesslm("export", init=pretrained, out=tmp_path / "hf")
    assert not [*tmp_path.rglob("*.safetensors")]
    monkeypatch.undo()
    assert chesslm("export", init=pretrained, out=tmp_path / "hf")["logit_gap"] < 1e-4
