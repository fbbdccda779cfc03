"""Puzzles, rollouts and log-probabilities as a Python user gets them. A notebook draws each."""

import base64
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

from chesslm.store.contract import read_result
from chesslm.tasks import domains
from chesslm.tasks.domain import Domain, Drawing, Explanation
from chesslm.tasks.protocol import Problem
from chesslm.tasks.rewards import Episode
from chesslm.utils.errors import UserError

_MOST_DRAWN = 12  # of a list: each board adds 40 kB to a notebook
_BOARD_PIXELS = 240
_DARKEST_NATS = 5.0


class ShownPuzzle:
    def __init__(self, domain: Domain, problem: Problem, folder: Path, split: str) -> None:
        self._domain, self._problem = domain, problem
        self._origin = folder.absolute(), split
        self.id: str = problem.id

    @property
    def record(self) -> dict[str, Any]:
        return self._problem.record()

    def __repr__(self) -> str:
        return f"<puzzle {self.id}: {self._domain.draw(self._problem).text}>"

    def _repr_html_(self) -> str:
        drawing = self._domain.draw(self._problem)
        return _card(drawing, [f"<b>{escape(self.id)}</b>", escape(drawing.text)])


@dataclass(frozen=True, repr=False)
class ShownRollout(Episode):
    """An episode, so that a reward function can be tried on it."""

    _domain: Domain = field(repr=False)
    _style: str = field(repr=False)
    _is_sampled: Sequence[bool] = field(repr=False)

    def __repr__(self) -> str:
        return f"<{self.stop}: {self.response}>"

    def _repr_html_(self) -> str:
        explanation = self._domain.explain(self._problem, self.response, self.stop, self._style)
        return explanation_card(self.stop, explanation)


class SideBySide(list):
    """A list whose items a notebook draws in a row. A slice of one is another."""

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return SideBySide(found) if isinstance(index, slice) else found

    def __repr__(self) -> str:
        return "[" + ",\n ".join([*map(repr, self[:_MOST_DRAWN]), *self._rest()]) + "]"

    def _repr_html_(self) -> str:
        cards = "".join(item._repr_html_() for item in self[:_MOST_DRAWN])
        rest = "".join(f"<p>{line}</p>" for line in self._rest())
        return f'<div style="display:flex;flex-wrap:wrap;gap:16px">{cards}</div>{rest}'

    def _rest(self) -> list[str]:
        return [f"… and {len(self) - _MOST_DRAWN:,} more"] if len(self) > _MOST_DRAWN else []


class TokenLogprob(NamedTuple):
    token: str
    logprob: float


class TokenLogprobs(list[TokenLogprob]):
    def _repr_html_(self) -> str:
        cells = "".join(map(_token_cell, self))
        total = sum(each.logprob for each in self)
        return (
            f'<div style="display:flex;flex-wrap:wrap;gap:2px">{cells}</div>'
            f"<p>Log-probabilities, darker where they are lower. Their sum is {total:.2f}.</p>"
        )


def load_shown(folder: Path, split: str) -> SideBySide:
    domain = domains.of_problems(folder)
    if split not in ("train", "val", "test"):
        raise ValueError(f"split={split!r}: choose from train, val, test.")
    if not read_result(folder)[split]:
        raise UserError(f"{folder} has no {split} puzzles.")
    problems = domain.load_problems(folder, split)
    return SideBySide(ShownPuzzle(domain, each, folder, split) for each in problems)


def explanation_card(headline: str, explanation: Explanation) -> str:
    lines = [f"<b>{escape(headline)}</b> {escape(explanation.reason)}"]
    for title, text in (("Thinking", explanation.thinking), ("Answer", explanation.answer)):
        if text:
            lines.append(f'{title}: <code style="white-space:pre-wrap">{escape(text)}</code>')
    return _card(explanation.drawing, lines)


def _card(drawing: Drawing | None, lines: list[str]) -> str:
    picture, width = "", "40em"
    if drawing and drawing.svg:
        # As an image: a notebook that is not trusted drops inline SVG, and boards share their ids.
        data = base64.b64encode(drawing.svg.encode()).decode()
        picture = (
            f'<img src="data:image/svg+xml;base64,{data}" width="{_BOARD_PIXELS}" '
            f'alt="{escape(drawing.alt)}" title="{escape(drawing.legend)}">'
        )
        width = f"{_BOARD_PIXELS}px"
    text = "".join(f"<div>{line}</div>" for line in lines)
    # The classes keep MathJax from taking a problem's dollar signs for formulas.
    classes = "tex2jax_ignore mathjax_ignore"
    return f'<div class="{classes}" style="max-width:{width}">{picture}{text}</div>'


def _token_cell(each: TokenLogprob) -> str:
    shade = 0.7 * min(1.0, -each.logprob / _DARKEST_NATS)
    return (
        f'<div title="probability {math.exp(each.logprob):.3g}" '
        f'style="padding:2px 5px;text-align:center;background:rgba(224,80,10,{shade:.2f})">'
        f'<div style="font-family:monospace;white-space:pre">{escape(each.token)}</div>'
        f"<small>{each.logprob:.2f}</small></div>"
    )
