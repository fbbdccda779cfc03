"""Finding a solution's final answer, and judging it. No text is ever run as code."""

import functools
import re
from fractions import Fraction

_NUMBER = r"-?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|-?\.\d+"
_SECONDS = 2  # for each of parsing and comparing
_MAX_CHARACTERS = 1000


def marked_answer(text: str) -> str | None:
    """The last answer that is boxed, as in MATH, or that follows ####, as in GSM8K."""
    # A Markdown heading begins with #### too, but no number follows it.
    marks = list(re.finditer(r"\\(?:boxed|fbox)\s*(?=[{\d])|####(?= *[-$\\\d])", text))
    if not marks:
        return None
    rest = text[marks[-1].end() :]
    if marks[-1][0] == "####":
        return rest.partition("\n")[0].strip().rstrip(".")
    if rest[0].isdigit():
        return rest[0]
    depth = 0
    for brace in re.finditer(r"\\.|[{}]", rest):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            return rest[1 : brace.start()].strip() or None
    return None


def final_answer(text: str) -> str | None:
    """The marked answer or, from a model that marks none, the last number."""
    numbers = re.findall(rf"(?<![\w.])(?:{_NUMBER})(?:/\d+)?", text.replace("-$", "-"))
    return marked_answer(text) or (numbers[-1] if numbers else None)


@functools.lru_cache(maxsize=1 << 16)
def is_same(answer: str, reference: str) -> bool:
    """An answer that cannot be judged in time is wrong."""
    if answer == reference:
        return True
    if len(answer) > _MAX_CHARACTERS:
        return False
    plain = [re.fullmatch(_NUMBER, each.lstrip("$\\")) for each in (answer, reference)]
    if plain[0] and plain[1]:
        return Fraction(plain[0][0].replace(",", "")) == Fraction(plain[1][0].replace(",", ""))
    import math_verify

    # Only its LaTeX reader: its reader of bare expressions hands them to sympy's eval.
    as_latex = [math_verify.LatexExtractionConfig(boxed_match_priority=0)]
    given, expected = (
        math_verify.parse(rf"\boxed{{{each}}}", as_latex, "first_match", "first_match", _SECONDS)
        for each in (answer, reference)
    )
    return math_verify.verify(expected, given, timeout_seconds=_SECONDS)
