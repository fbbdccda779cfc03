"""`chesslm traces`: worked solutions of the training puzzles, for SFT. The task writes them."""

import functools

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from chesslm.data.vocabulary import VOCABULARY, read_vocabulary
from chesslm.runs import files
from chesslm.runs.errors import UserError
from chesslm.runs.folder import Folder, Result, read_result
from chesslm.runs.plugins import user_function
from chesslm.runs.tracking import Tracker
from chesslm.tasks.choosing import skill_mix, without
from chesslm.tasks.episodes import subset, task_of
from chesslm.tasks.protocol import Problem, Response, Task
from chesslm.tasks.settings import FORMATS, TracesSettings

TRACES = "traces.parquet"
_PREVIEWS = 20
_EXAMPLES_AT_ONCE = 16_384
_TOKENS = pa.list_(pa.int32())
_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "prompt": _TOKENS,
        "response": _TOKENS,
        "is_supervised": pa.list_(pa.bool_()),
    }
)


def write_traces(settings: TracesSettings, folder: Folder) -> Result:
    vocabulary = read_vocabulary(settings.init) if settings.init else None
    own_style = "text" if vocabulary else "tree"  # a user's format thinks as the study's does
    style = settings.format if settings.format in FORMATS else own_style
    if (style == "text") != bool(vocabulary):
        kind = "text" if vocabulary else "chess"
        raise UserError(f"format={style} does not go with init={settings.init}, which is {kind}.")
    task = task_of({"style": style, "vocabulary": vocabulary, "held_out": settings.hold_out})
    demonstrate = task.demonstrate
    if settings.format not in FORMATS:
        demonstrate = functools.partial(user_function("format", settings.format), task)

    problems, tables = _choose(task, settings), []
    for start in range(0, len(problems), _EXAMPLES_AT_ONCE):
        some = problems[start : start + _EXAMPLES_AT_ONCE]
        tables.append(_table(task, some, demonstrate(some, settings)))
    table = pa.concat_tables(tables)
    with files.atomic(folder.path / TRACES) as partial:
        pq.write_table(table, partial, compression="zstd")
    if vocabulary:
        files.write_json(folder.path / VOCABULARY, vocabulary)
    previews = [task.decode(e["prompt"] + e["response"]) for e in table[:_PREVIEWS].to_pylist()]
    files.write_text(folder.path / "preview.txt", "\n\n".join(previews) + "\n")

    lengths = pc.list_value_length(table["response"]).to_numpy()
    counts = {
        "examples": len(table),
        "mean_response_tokens": float(lengths.mean()),
        "max_response_tokens": int(lengths.max()),
    }
    folder.rewind_logs({})
    folder.log(counts)
    with Tracker("traces", settings) as tracker:
        tracker.log(counts)
    return counts | {
        "format": settings.format,
        "style": style,
        "hold_out": settings.hold_out,
        "synthetic": read_result(settings.puzzles)["synthetic"],
    }


def _choose(task: Task, settings: TracesSettings) -> list[Problem]:
    problems = without(task, task.load(settings.puzzles, "sft"), settings.hold_out)
    if not problems:
        raise UserError(f"{settings.puzzles} has no training puzzles with a solution.")
    if settings.choose == "skill_mix":
        return skill_mix(task, problems, settings.examples or len(problems), settings.seed)
    return subset(problems, settings.examples)


def _table(task: Task, problems: list[Problem], responses: list[Response]) -> pa.Table:
    examples = [
        {
            "id": problem.id,
            "prompt": task.prompt(problem),
            "response": [token for part, _ in response for token in part],
            "is_supervised": [is_supervised for part, is_supervised in response for _ in part],
        }
        for problem, response in zip(problems, responses, strict=True)
    ]
    return pa.Table.from_pylist(examples, _SCHEMA)
