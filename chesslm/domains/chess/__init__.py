"""Chess: pretraining on games, and RL on puzzles. This file is all that the core knows of it."""

import dataclasses
from collections.abc import Callable, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from chesslm.config.command import Command
from chesslm.config.fields import Keys, Prompt
from chesslm.domains.chess.puzzles.puzzle import RATING_RANGES, SOURCES
from chesslm.domains.chess.rules import tokens
from chesslm.domains.chess.settings import GamesSettings, PuzzlesSettings, UciSettings
from chesslm.tasks.domain import Analysis, DataCommand, Domain, Recognised, TraceFormat, Workload
from chesslm.tasks.settings import TracesSettings
from chesslm.utils.lazy import lazy

_PROMPT_TOKENS, _TOKENS_PER_MOVE = {"history": 200, "position": 45}, 3.4  # typical, for a dry run
_PROMPT_USAGE = {
    "history": "Give it a game from its start, as in `Pe2e4 Pe7e5 Ng1f3`.",
    "position": (
        "Give it a position, as in `... Kg8 Pf7 Pg7 Ph7 . O-O Ke1 Rd7 Rh1 =`: the side that has "
        "moved, then the side to move (`.` is White and `...` Black). After its colour, a side has "
        "its castling rights, `x` and the square if it can take en passant, and its pieces in the "
        "order KQRBNP, each kind from a1, a2 and so on."
    ),
}
_THINK = "End the prompt with `<T>`."
_MOVE = "a move and `<call_env>`. Append the opponent's reply, and it plays on."


def _own(name: str) -> Callable[..., Any]:
    return lazy(f"{__name__}.{name}")


def _defaults(command: str) -> str:
    return (resources.files(__name__) / f"{command}.yaml").read_text(encoding="utf-8")


_BASE = TraceFormat("base", _own("task:BaseModelTask"), "It continues the game.")
_TREE = TraceFormat(
    "tree",
    _own("traces.search_tree:TreeTask"),
    f"{_THINK} It writes lines, `</T>`, {_MOVE}",
    init="proposer",
    read=_own("traces.released:read_traces"),
)
_FORMATS = (
    TraceFormat("answer", _own("task:AnswerTask"), f"It writes {_MOVE}"),
    TraceFormat(
        "marked_answer",
        _own("task:MarkedAnswerTask"),
        f"End the prompt with `</T>`. It writes {_MOVE}",
    ),
    _TREE,
    TraceFormat(
        "board_notes",
        _own("traces.board_notes:NotesTask"),
        f"{_THINK} It writes notes, `</T>`, {_MOVE}",
    ),
    TraceFormat(
        "reflection",
        _own("traces.self_check:ReflectionTask"),
        f"{_THINK} It writes a move, its check, `</T>`, {_MOVE}",
        init="own_model",
    ),
    TraceFormat(
        "skill",
        _own("traces.exemplars:ExemplarTask"),
        f"{_THINK} It writes a skill's name, `</T>`, {_MOVE}",
    ),
)
_ANALYSES = {
    "policy": Analysis(
        _own("analyses.policy_change:policy_change"),
        "Policy",
        _own("analyses.result_figures:policy_section"),
    ),
    "board": Analysis(
        _own("analyses.board_probe:board_probe"), "Board", _own("analyses.board_figures:section")
    ),
    "traces": Analysis(
        _own("analyses.trees:trace_shapes"), "Traces", _own("analyses.result_tables:traces")
    ),
    "reflection": Analysis(
        _own("analyses.reflection:reflection"),
        "Reflection",
        _own("analyses.result_figures:reflection_section"),
        takes_compare=True,
    ),
    "skills": Analysis(
        _own("analyses.skills:skills"),
        "Skills",
        _own("analyses.result_figures:skills_section"),
        takes_before=False,
        takes_compare=True,
    ),
}
_UCI = Command(name="uci", settings=UciSettings, run=_own("uci:serve"), defaults=_defaults("uci"))


class Chess(Domain):
    name = "chess"
    corpus = DataCommand(
        name="games",
        section="corpus",
        items="games",
        settings=GamesSettings,
        run=_own("games.build_corpus:prepare_games"),
        defaults=_defaults("games"),
    )
    problems = DataCommand(
        name="puzzles",
        section="puzzle_set",
        items="puzzles",
        settings=PuzzlesSettings,
        run=_own("puzzles.build_set:prepare_puzzles"),
        defaults=_defaults("puzzles"),
    )
    sources = SOURCES
    formats = _FORMATS
    pretrained_format = _BASE
    users_format = dataclasses.replace(_TREE, init=None, read=None)  # it proposes the lines
    users_token_format = TraceFormat(
        "own",
        _own("traces.own_tokens:OwnTokensTask"),
        f"{_THINK} It writes a trace, `</T>`, {_MOVE}",
    )
    prompt_usage = _PROMPT_USAGE
    token_names = tokens.VOCABULARY
    other_commands = (_UCI,)
    data_nodes = staticmethod(_own("chess_nodes:ChessNodes"))
    likelihoods = staticmethod(_own("solution_odds:solution_likelihoods"))
    loaded_model = staticmethod(_own("play:Player"))
    load_problems = staticmethod(_own("puzzles.puzzle:stream_puzzles"))
    draw = staticmethod(_own("puzzles.diagram:draw_board"))
    explain = staticmethod(_own("responses:explain"))
    problem_in = staticmethod(_own("responses:puzzle_in"))
    find_leaks = staticmethod(_own("contamination:find_positions"))
    documents = staticmethod(_own("listing:game_records"))
    histograms = staticmethod(_own("listing:histograms"))
    analyses = _ANALYSES
    label_names = {"rating_bin": "Rating"} | RATING_RANGES
    pretraining_words = "chess games"
    task_words = "solve chess puzzles, by finding the winning moves"

    def workload(self, traces: TracesSettings, problem_keys: Keys, prompt: Prompt) -> Workload:
        tree = traces.first_moves * traces.lines * traces.plies if traces.format == "tree" else 0
        examples = traces.examples or problem_keys["mined"]
        return Workload(_PROMPT_TOKENS[prompt], round(_TOKENS_PER_MOVE * (3 + tree)), examples)

    def with_format(self, keys: Keys, prompt: Prompt) -> Keys:
        usual = "board_notes" if prompt == "position" and not keys["input"] else "tree"
        return keys | {"format": keys["format"] or usual}

    def count_units(self, corpus: Path, rows: Sequence[np.ndarray]) -> tuple[str, int]:
        return "move", sum(len(tokens.split_moves(bytes(row))) for row in rows)

    def recognise(self, folder: Path, model: Any) -> Recognised | None:
        """The paper's models hold a vocab.json. Their tokenizer would have to be run as code."""
        from chesslm.exchange.token_lists import read_token_ids

        ids = read_token_ids(folder)
        ours = {name: i for i, name in enumerate(tokens.VOCABULARY[: len(ids)])}
        if len(ids) < tokens.PRETRAIN_VOCAB_SIZE or ids != ours:
            return None
        return Recognised("base" if len(ids) < tokens.PAPER_VOCAB_SIZE else "tree")


DOMAIN = Chess()
