"""The page's terms. Each is marked once in a section, and explains itself there."""

import re

from markupsafe import Markup

# Each term, a pattern for the ways in which the page writes it, and what it means.
_TERMS = {
    "accuracy": ("accuracy|pass@1", "The share of attempts that solve a whole puzzle, or pass@1."),
    "advantage": (
        "advantage",
        "How much better a rollout's reward is than those of the other rollouts of its puzzle. RL "
        "makes rollouts with a positive advantage likelier.",
    ),
    "arm": ("arms?", "The runs that share one recipe for SFT and RL. Each arm is fitted alone."),
    "band": (
        "bands?",
        "The shading about a fitted line: its 95% interval, given how much the runs vary.",
    ),
    "budget": ("budgets?", "How much a run may spend: tokens of pretraining, or FLOPs in all."),
    "ceiling": (
        "ceilings?",
        "The accuracy that unlimited RL would reach. It is estimated only for a run that has "
        "stopped improving.",
    ),
    "checkpoint": ("checkpoints?", "A model as it was saved and scored at one step of RL."),
    "competing predictor": (
        "competing predictors?",
        "Something other than loss that might predict accuracy, such as size or SFT scores.",
    ),
    "entropy": ("entropy", "How unpredictable the model's sampled tokens are."),
    "equal RL compute": (
        "equal (?:RL )?(?:compute|FLOPs|rollouts)",
        "Each run is read at the same amount of RL, so that none leads by having trained longer.",
    ),
    "fixed answer": (
        "fixed answer",
        "The one answer that scores best when it is given to every puzzle, without looking.",
    ),
    "floor": ("floor", "The better of guessing and the best fixed answer. A model must beat it."),
    "FLOPs": ("FLOPs", "Floating-point operations, the measure of compute."),
    "gradient norm": ("gradient norm", "The size of the gradient that a training step follows."),
    "group": ("groups?", "All the rollouts of one puzzle in one step of RL."),
    "held out": (
        "held[- ]out|holds out|leave-one-out",
        "Left out of a fit, which must then predict it. That tests the fit on a run new to it.",
    ),
    "illegal": ("illegal", "An answer that can be read, but that the rules do not allow."),
    "interval": (
        "(?:95% )?intervals?",
        "A 95% confidence interval: the range of values that the data leave plausible.",
    ),
    "KL": ("KL", "Kullback–Leibler divergence: how far one model's choices are from another's."),
    "malformed": ("malformed", "A response from which no answer can be read."),
    "margin": ("margin", "A difference in accuracy that is too small to matter. margin= sets it."),
    "nat": ("nats?", "The unit of loss and of log-probability. One nat is 1.44 bits."),
    "order of data": (
        "orders? of data",
        "The order in which pretraining reads its data. Runs that share one share its luck.",
    ),
    "p": (
        r"p [=<] 0\.\d+",
        "How often luck alone would give so clear a trend. Under 0.05 counts as evidence.",
    ),
    "params": ("params", "Parameters: the number of weights in a model, which is its size."),
    "pass@k": ("pass@k", "The share of puzzles that at least one of k attempts solves."),
    "percentage points": (
        "percentage points?",
        "The difference between two percentages: from 10% to 12% is 2 points.",
    ),
    "pretraining loss": (
        "(?:pretraining |validation )?loss",
        "How badly a model predicts the next token. Lower is better. Pretraining loss is measured "
        "when pretraining ends, on data that the model never trained on.",
    ),
    "probe": (
        "(?<!board )(?<!linear )probes?(?! accuracy)",  # those probe a model for the board
        "A run that is left out of the fit on purpose, to test its prediction.",
    ),
    "guessing": ("guessing", "Answering at random, with no model. In chess, a random legal move."),
    "random check": (
        "random check",
        "A random legal move that gives check, if there is one. It uses the rules, but no model.",
    ),
    "safe check": (
        "safe check",
        "A random check whose piece cannot then be captured, if there is one, and otherwise any "
        "check or move. It uses the rules, but no model.",
    ),
    "rank correlation": (
        "rank correlation",
        "How alike two orderings of the runs are (Spearman's). At −1, lower loss always goes with "
        "a higher score. At 0, they are unrelated.",
    ),
    "RL": (
        "RL",
        "Reinforcement learning: the model attempts puzzles, and is moved towards the attempts "
        "that earned more reward.",
    ),
    "RMSE": ("RMSE", "Root-mean-square error: how far off a prediction typically is."),
    "rollout": ("rollouts?", "One sampled attempt at a puzzle."),
    "scaling law": (
        "scaling law",
        "A formula, fitted to the runs, that predicts accuracy from loss, size, tokens and RL "
        "compute.",
    ),
    "SD": ("SD", "Standard deviation: how far apart repeats of a run typically end."),
    "seed": ("seeds?", "What sets a run's random choices. Repeats of a run differ only in it."),
    "SFT": (
        "SFT",
        "Supervised fine-tuning: the model copies worked solutions. It comes between pretraining "
        "and RL.",
    ),
    "slope": ("slope", "The accuracy that a run gains from ten times as much RL compute."),
    "synthetic": ("synthetic", "Made by a program, so results on it say nothing about real data."),
    "token": ("tokens?", "The smallest piece of text that a model reads or writes."),
    "trace": ("traces?", "The thinking that a model writes before its answer."),
    "truncated": ("truncated", "A response that reached the limit on its tokens before it ended."),
    "trunk": (
        "trunks?",
        "One pretraining run at a constant learning rate, from which runs of several lengths "
        "branch. Its branches share their luck, so they count as one piece of evidence.",
    ),
    "validation puzzles": (
        "validation puzzles?",
        "Puzzles that no model trains on, but that settings may have been tuned on.",
    ),
    "variant": ("variants?", "A way to pretrain other than size, length or seed: say, other data."),
    "verdict": (
        "verdict",
        "Whether loss predicts accuracy. It must beat guessing the average on held-out runs, and "
        "its trend must be unlikely to be luck. “Does not predict” says that it passed neither "
        "test, which may only mean that the runs are too few.",
    ),
}
_NAMES = list(_TERMS)
# Not within a name such as 1m-s0+rl.lr=0.1.
_ANY = re.compile(
    r"(?<![\w.=+/@-])(?:{})(?![\w=/@-]|\.\w)".format(
        "|".join(f"({pattern})" for pattern, _ in _TERMS.values())
    ),
    re.IGNORECASE,
)
_MARKED = Markup('<span class="term" tabindex="0" data-term="{}">{}</span>')


class Glossary:
    """Remembers the terms that one page has used, to list them at its end."""

    def __init__(self) -> None:
        self._used: set[str] = set()
        self._in_section: set[str] = set()

    def begin_section(self) -> str:
        self._in_section = set()
        return ""  # for the template to write

    def explain(self, text: str) -> Markup:
        """The text as HTML, with each term marked that is new to the section."""
        html, done = Markup(), 0
        for name, match in _found_in(text):
            if name not in self._in_section:
                self._in_section.add(name)
                html += text[done : match.start()] + _MARKED.format(name, match[0])
                done = match.end()
        self._used |= self._in_section
        return html + text[done:]

    def list_only(self, text: str) -> str:
        """For a text that is not marked, such as a plot's: its terms are still listed."""
        self._used |= {name for name, _ in _found_in(text)}
        return ""

    def meanings(self) -> dict[str, str]:
        return {name: meaning for name, (_, meaning) in _TERMS.items() if name in self._used}


def _found_in(text: str) -> list[tuple[str, re.Match]]:
    return [(_NAMES[(match.lastindex or 1) - 1], match) for match in _ANY.finditer(text)]
