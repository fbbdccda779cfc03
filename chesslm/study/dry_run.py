"""`dry_run=true`: a study's commands, with rough FLOPs, disk and time."""

import dataclasses
import functools
import logging
from pathlib import Path
from typing import Any, NamedTuple

from chesslm.model.sizes import SIZES, forward_flops, training_flops
from chesslm.runs import files
from chesslm.runs.folder import is_done, kind_of, read_result
from chesslm.study.graph import Graph
from chesslm.study.node import Node

log = logging.getLogger(__name__)
_PROMPT_TOKENS, _MOVE_TOKENS, _SELFPLAY_GAME_TOKENS, _MONTH_TOKENS = 200, 3.4, 230, 2e10
# Upper bounds, from PGN without comments.
_TOKENS_PER_BYTE = {"plain": 0.7, "compressed": 2.5}
# In counted FLOPs a second. The first is typical of `quick`; the second is a quarter of the peak.
_SPEEDS = {"CPU core": 1.2e10, "H100": 2.5e14}


class Cost(NamedTuple):
    flops: float
    disk_bytes: float


def estimate(graph: Graph) -> dict[str, Cost]:
    is_math = graph.settings.task == "math"
    vocabulary: Any = {"vocab_size": int(graph.settings.text["vocab_size"])} if is_math else {}

    @functools.cache
    def settings_of(name: str) -> Any:
        return graph.nodes[name].settings(graph.out)

    def traces_behind(node: Node) -> str:
        if node.command == "traces":
            return node.name
        parents = [graph.nodes[name] for name in node.after]
        return traces_behind(next(p for p in parents if p.command in ("traces", "sft", "rl")))

    def cost(node: Node) -> Cost:
        own = settings_of(node.name)
        if node.size is None:
            return Cost(
                0, corpus_tokens(graph) * (node.name in ("games/all", "games/clean", "text/clean"))
            )
        params = dataclasses.replace(SIZES[node.size], **vocabulary).params
        if node.command == "import":
            return Cost(forward_flops(params, own.val_tokens), 4 * params)
        if node.command == "pretrain":
            start = settings_of(node.after[-1]).tokens if own.init else 0
            copies = 3 if own.schedule == "constant" else 1  # a trunk keeps its optimizer
            return Cost(training_flops(params, own.tokens - start), 4 * params * copies)
        traces = settings_of(traces_behind(node))
        plies = 3 + (traces.format == "tree") * traces.first_moves * traces.lines * traces.plies
        prompt, response = _PROMPT_TOKENS, round(_MOVE_TOKENS * plies)
        examples = traces.examples or graph.settings.puzzle_set["mined"]
        if is_math:  # a guess: responses fill a fifth of their limit, and prompts are shorter
            response = graph.settings.rl["max_new_tokens"] // 5
            prompt, examples = (
                min(prompt, 2 * response),
                traces.examples or graph.settings.problems["problems"],
            )
        if node.command == "traces":
            return Cost(forward_flops(params, 2 * examples * (prompt + response)), 0)
        if node.command == "sft":
            tokens = own.epochs * examples * (prompt + response)
            return Cost(training_flops(params, tokens), 4 * params)
        if node.command == "rl":
            tokens = own.steps * own.prompts * (prompt + own.group_size * response)
            copies = 5 + own.steps / own.eval_every
            return Cost(
                forward_flops(params, tokens) + training_flops(params, tokens), 4 * params * copies
            )
        return Cost(forward_flops(params, 3000 * (prompt + own.samples * response)), 0)

    return {name: cost(node) for name, node in graph.nodes.items()}


def corpus_tokens(graph: Graph) -> float:
    """At most about how many tokens the study's games hold for training."""
    games = graph.data.all_games
    if isinstance(games, Path) or is_done(graph.out / games.name):
        folder = games if isinstance(games, Path) else graph.out / games.name
        return read_result(folder)["train_tokens"]
    keys, given = games.settings(graph.out), graph.settings.games
    if games.command == "text":
        return keys.tokens or max(graph.settings.budgets)  # not known until the text is read
    if given and not kind_of(given):
        tokens = sum(
            path.stat().st_size
            * _TOKENS_PER_BYTE["plain" if path.suffix == ".pgn" else "compressed"]
            for path in files.expand(given)
        )
    elif keys.source == "selfplay":
        tokens = keys.games * _SELFPLAY_GAME_TOKENS
    else:
        tokens = max(len(keys.months), len(games.after)) * _MONTH_TOKENS
    return min(tokens * (1 - keys.val_share - keys.mine_share), keys.tokens or tokens)


def warn_if_corpus_is_small(graph: Graph) -> None:
    runs = [node.settings(graph.out) for node in graph.nodes.values() if node.command == "pretrain"]
    if graph.settings.cooldown.data:  # cooldowns then read another corpus
        runs = [run for run in runs if run.schedule != "cooldown"]
    needed = max((run.tokens / run.max_epochs for run in runs), default=0)
    held = corpus_tokens(graph)
    if needed > held:
        log.warning(
            "Warning: the largest budget needs %.3g tokens, and the games hold about %.3g at most. "
            "Give more games, lower budgets=, or allow repeats with pretrain.max_epochs=.",
            *(needed, held),
        )


def print_plan(graph: Graph) -> None:
    costs = estimate(graph)
    left = [name for name in graph.nodes if not is_done(graph.out / name)]
    for name, node in graph.nodes.items():
        after = f", after {', '.join(node.after)}" if 0 < len(node.after) < 8 else ""
        print(f"# {name}: {costs[name].flops:.1e} FLOPs{after}\n{node.command_line(graph.out)}")
    flops, disk = (sum(costs[name][part] for name in left) for part in range(2))
    times = " or ".join(
        f"{flops / speed / 3600:.3g} {unit}-hours" for unit, speed in _SPEEDS.items()
    )
    print(f"# {len(graph.runs)} runs in {len(graph.nodes)} nodes, {len(left)} of them not done.")
    print(f"# Those need roughly {flops:.1e} FLOPs, {disk / 1e9:.2g} GB of disk, and {times}.")
