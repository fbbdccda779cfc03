"""`chesslm traces`: worked solutions of the training puzzles, for SFT. The task writes them."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import pyarrow.compute as pc
from tqdm import tqdm

from chesslm.data.trace_store import Example, write_examples
from chesslm.data.vocabulary import read_vocabulary, write_vocabulary
from chesslm.model.card import MODEL_KINDS, prompt_of, read_card
from chesslm.store.contract import kind_of, read_result
from chesslm.store.result_fields import TracesResult
from chesslm.store.writer import Folder
from chesslm.tasks import domains
from chesslm.tasks.choosing import skill_mix, subset, without
from chesslm.tasks.domain import Domain, TraceFormat
from chesslm.tasks.protocol import Problem, Response, Task
from chesslm.tasks.settings import TracesSettings
from chesslm.utils import files, plugins
from chesslm.utils.errors import UserError
from chesslm.utils.progress import progress_options

_PREVIEWS = 20
_INITS = {
    "proposer": "a pretrained model that proposes lines",
    "own_model": "the model whose errors are to be corrected",
    "tokenizer": "the model, or the pretraining data, whose tokenizer to use",
}


def write_traces(settings: TracesSettings, folder: Folder) -> TracesResult:
    domain = domains.of_problems(settings.puzzles)
    trace_format = domain.trace_format(settings.format)
    _check_init(settings, domain, trace_format)
    task = _task(trace_format, settings)
    if settings.input:
        problems, responses = _read(task, trace_format, settings)
    else:
        chosen = _choose(task, task.load(settings.puzzles, "sft"), settings)
        problems = [image for problem in chosen for image in task.images(problem)]
        if "format" in settings.user_functions():
            trace_format, written = _users_texts(domain, problems, settings.format)
            task = _task(trace_format, settings)
            responses = map(partial(_users_trace, task, settings.format), problems, written)
        else:
            responses = task.demonstrate(problems, settings)
    shown = tqdm(responses, "traces", len(problems), leave=False, **progress_options())
    table = write_examples(folder.path, _examples(task, problems, shown))
    write_vocabulary(folder.path, task.vocabulary)
    previews = [task.decode(e["prompt"] + e["response"]) for e in table[:_PREVIEWS].to_pylist()]
    files.write_text(folder.path / "preview.txt", "\n\n".join(previews) + "\n")

    lengths = pc.list_value_length(table["response"]).to_numpy()
    result: TracesResult = {
        "examples": len(table),
        "mean_response_tokens": float(lengths.mean()),
        "max_response_tokens": int(lengths.max()),
        "format": settings.format,
        "domain": domain.name,
        "style": trace_format.name,
        "prompt": task.reads,
        "new_tokens": list(task.new_tokens),
        "hold_out": settings.hold_out,
        "synthetic": read_result(settings.puzzles)["synthetic"],
    }
    with folder.metrics() as record:
        record({key: value for key, value in result.items() if type(value) in (int, float)})
    return result


def _task(trace_format: TraceFormat, settings: TracesSettings) -> Task:
    """With the tokens and the prompt of `init`, which is a model or a corpus."""
    init = settings.init
    task = trace_format.task(init and read_vocabulary(init), settings.hold_out)
    if init:
        task.reads = prompt_of(init)
        task.new_tokens = read_card(init).new_tokens if kind_of(init) in MODEL_KINDS else []
    return task


def _check_init(settings: TracesSettings, domain: Domain, trace_format: TraceFormat) -> None:
    init, needed = settings.init, None if settings.input else trace_format.init
    if init and kind_of(init) in MODEL_KINDS and (other := read_card(init).domain) != domain.name:
        raise UserError(f"init={init} is a {other} model, and {settings.puzzles} is {domain.name}.")
    if needed and (init is None or (needed == "tokenizer" and not read_vocabulary(init))):
        raise UserError(f"format={settings.format} needs init=, {_INITS[needed]}.")


def _read(
    task: Task, trace_format: TraceFormat, settings: TracesSettings
) -> tuple[list[Problem], Iterable[Response]]:
    if not (trace_format.read and settings.input):
        raise UserError(f"input= cannot be read as format={settings.format}.")
    found = list(trace_format.read(settings.input, settings.puzzles, task.reads))
    responses = {id(problem): response for problem, response in found}  # one may have several
    problems = _choose(task, [problem for problem, _ in found], settings)
    return problems, (responses[id(problem)] for problem in problems)


def _choose(task: Task, problems: list[Problem], settings: TracesSettings) -> list[Problem]:
    if not (problems := without(task, problems, settings.hold_out)):
        raise UserError(f"{settings.puzzles} has no training puzzles with a solution.")
    if settings.choose == "skill_mix":
        return skill_mix(task, problems, settings.examples or len(problems), settings.seed)
    return subset(problems, settings.examples)


def _users_texts(
    domain: Domain, problems: list[Problem], name: str
) -> tuple[TraceFormat, Iterator[str | list]]:
    """What the function returns for the first problem, text or pieces, settles the style."""
    write = plugins.choose("format", name)
    first = write(problems[0].record())
    in_pieces = domain.users_token_format if isinstance(first, list) else None

    def checked(written: Any) -> str | list:
        if not isinstance(written, list if in_pieces else str):
            expected = "a list of pieces" if in_pieces else "text"
            raise UserError(
                f"format={name} must return {expected}, and gave a {type(written).__name__}."
            )
        return written

    later = (write(problem.record()) for problem in problems[1:])
    return in_pieces or domain.trace_format(name), map(checked, chain([first], later))


def _users_trace(task: Task, name: str, problem: Problem, written: str | list) -> Response:
    try:
        if isinstance(written, str):
            return task.read_trace(problem, written)
        return task.read_pieces(problem, list(map(_as_piece, written)))
    except ValueError as error:
        raise UserError(f"format={name}, on {problem.id}: {error}") from None


def _as_piece(piece: Any) -> tuple[str, bool]:
    match piece:
        case str():
            return piece, True
        case (str(text), bool(has_loss)):
            return text, has_loss
    raise ValueError(f"a piece is text, or (text, False) for no loss; not {piece!r}.")


def _examples(
    task: Task, problems: list[Problem], responses: Iterable[Response]
) -> Iterator[Example]:
    return (
        {
            "id": problem.id,
            "prompt": task.prompt(problem),
            "response": [token for part, _ in response for token in part],
            "is_supervised": [is_supervised for part, is_supervised in response for _ in part],
        }
        for problem, response in zip(problems, responses, strict=True)
    )
