"""`chesslm traces`: worked solutions of the training puzzles, for SFT."""

from itertools import compress

import pyarrow as pa
import pyarrow.parquet as pq
from tqdm import tqdm

from chesslm.data.puzzle_set import Puzzle, held_out_keys
from chesslm.model.runtime import Runtime
from chesslm.model.store import load_model
from chesslm.rules.keys import KeySet, joined
from chesslm.runs import files
from chesslm.runs.errors import UserError
from chesslm.runs.folder import Folder, Result, read_result
from chesslm.runs.tracking import Tracker
from chesslm.tasks import chess_traces
from chesslm.tasks.chess import ChessTask
from chesslm.tasks.episodes import subset
from chesslm.train.settings import TracesSettings

TRACES = "traces.parquet"
_PUZZLES_AT_ONCE = 512
_PREVIEWS = 20


def write_traces(settings: TracesSettings, folder: Folder) -> Result:
    task = ChessTask(settings.format)
    puzzles = subset(task.load(settings.puzzles, "train"), settings.examples)
    if not puzzles:
        raise UserError(f"{settings.puzzles} has no training puzzles.")
    if settings.format == "answer":
        responses = [chess_traces.answer(puzzle) for puzzle in puzzles]
    else:
        responses = _trees(settings, puzzles)

    examples = [
        {
            "id": puzzle.id,
            "prompt": task.prompt(puzzle),
            "response": [token for part, _ in response for token in part],
            "is_supervised": [is_supervised for part, is_supervised in response for _ in part],
        }
        for puzzle, response in zip(puzzles, responses, strict=True)
    ]
    with files.atomic(folder.path / TRACES) as partial:
        pq.write_table(pa.Table.from_pylist(examples), partial, compression="zstd")
    previews = [task.decode(e["prompt"] + e["response"]) + "\n" for e in examples[:_PREVIEWS]]
    files.write_text(folder.path / "preview.txt", "\n".join(previews))

    lengths = [len(example["response"]) for example in examples]
    counts = {
        "examples": len(examples),
        "mean_response_tokens": sum(lengths) / len(lengths),
        "max_response_tokens": max(lengths),
    }
    folder.rewind_logs({})
    folder.log(counts)
    with Tracker("traces", settings) as tracker:
        tracker.log(counts)
    synthetic = read_result(settings.puzzles)["synthetic"]
    return counts | {"format": settings.format, "synthetic": synthetic}


def _trees(settings: TracesSettings, puzzles: list[Puzzle]) -> list[chess_traces.Response]:
    assert settings.init is not None
    read_result(settings.init, "pretrain")
    runtime = Runtime(settings)
    proposer, _ = load_model(settings.init, runtime)
    shape = chess_traces.TreeShape(settings.first_moves, settings.lines, settings.plies)
    held_out = KeySet(held_out_keys(settings.puzzles))  # a proposer may wander into one
    responses: list[chess_traces.Response] = []
    with tqdm(total=len(puzzles), desc="traces", unit="puzzle", disable=None) as bar:
        for start in range(0, len(puzzles), _PUZZLES_AT_ONCE):
            chunk = puzzles[start : start + _PUZZLES_AT_ONCE]
            lines = chess_traces.propose_lines(proposer, runtime, chunk, shape, settings.seed)
            for puzzle, proposed in zip(chunk, lines, strict=True):
                games = [puzzle.history + b"".join(line) for line in proposed]
                is_safe = ~held_out.reached_by(*joined(games))
                responses.append(chess_traces.tree(puzzle, list(compress(proposed, is_safe))))
            bar.update(len(chunk))
    return responses
