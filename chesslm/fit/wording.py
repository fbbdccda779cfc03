"""Numbers and lists as the fit's sentences write them."""

from collections.abc import Sequence

from chesslm.fit.estimates import Estimate, ends


def points(share: float, sign: str = "") -> str:
    """In percentage points. Only a figure below one point needs a second decimal."""
    return f"{100 * share:{sign}.{1 if abs(share) >= 0.00995 else 2}f}"


def signed(effect: Estimate) -> str:
    text = f"{points(effect['value'], '+')} percentage points"
    if interval := ends(effect):
        text += f" (95%: {points(interval[0], '+')} to {points(interval[1], '+')})"
    return text


def p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def the_margin(margin: float) -> str:
    return f"the margin of ±{100 * margin:g} points"


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def examples(names: Sequence[str], most: int = 3) -> str:
    rest = len(names) - most
    return listed(names if rest < 1 else [*names[:most], f"{rest} more"])


def bracketed(labels: Sequence[str]) -> str:
    return "".join(f" [{label}]" for label in labels)
