"""`chesslm traces`: worked solutions of the training puzzles, for SFT. The task writes them."""

import itertools
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from chesslm.data.vocabulary import VOCABULARY, read_vocabulary
from chesslm.runs import files, plugins
from chesslm.runs.errors import UserError
from chesslm.runs.folder import Result, read_result
from chesslm.runs.writer import Folder
from chesslm.settings import FORMATS, TracesSettings
from chesslm.tasks.choosing import skill_mix, subset, without
from chesslm.tasks.episodes import task_of
from chesslm.tasks.protocol import Problem, Response, Task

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
    problems = _choose(task, settings)
    if settings.format in FORMATS:
        responses = task.demonstrate(problems, settings)
    else:
        responses = _users_traces(task, problems, settings.format)
    table = _table(task, problems, responses)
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
    with folder.metrics() as record:
        record(counts)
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


def _users_traces(task: Task, problems: list[Problem], name: str) -> Iterator[Response]:
    write = plugins.choose("format", name)
    for problem in problems:
        if not isinstance(text := write(problem.record()), str):
            raise UserError(f"format={name} must return text, and gave a {type(text).__name__}.")
        try:
            yield task.read_trace(problem, text)
        except ValueError as error:
            raise UserError(f"format={name}, on {problem.id}: {error}") from None


def _table(task: Task, problems: list[Problem], responses: Iterable[Response]) -> pa.Table:
    examples = (
        {
            "id": problem.id,
            "prompt": task.prompt(problem),
            "response": [token for part, _ in response for token in part],
            "is_supervised": [is_supervised for part, is_supervised in response for _ in part],
        }
        for problem, response in zip(problems, responses, strict=True)
    )
    chunks = iter(lambda: list(itertools.islice(examples, _EXAMPLES_AT_ONCE)), [])
    return pa.concat_tables(pa.Table.from_pylist(chunk, _SCHEMA) for chunk in chunks)
