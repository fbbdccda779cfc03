"""The check that ends SFT: can the model's responses to puzzles that it has not seen be read?"""

import logging

from chesslm.eval import evaluate
from chesslm.eval.scores import summarise
from chesslm.model.card import ModelCard
from chesslm.model.runtime import Runtime
from chesslm.model.settings import RuntimeSettings
from chesslm.model.transformer import Transformer
from chesslm.sampling.fast_paths import speed_up
from chesslm.store.contract import read_result
from chesslm.store.moved import find_input
from chesslm.tasks.policy import Policy, Sampling, token_limit
from chesslm.train.settings import SftSettings

_PUZZLES, _SAMPLES = 128, 4  # puzzles from each source, and rollouts for each
log = logging.getLogger(__name__)


def measure_format(trained: Transformer, card: ModelCard, settings: SftSettings) -> float | None:
    """The share of responses to validation puzzles that are malformed, or that never end."""
    puzzles = find_input(settings.traces, "puzzles")
    if not puzzles or not read_result(puzzles)["val"]:
        log.warning("Warning: the format is unchecked, for want of the traces' validation puzzles.")
        return None
    # Sampling has fast paths of its own, which training has not put through the self-check.
    hardware = settings.model_dump(include=set(RuntimeSettings.model_fields))
    runtime = Runtime(RuntimeSettings.model_validate(hardware | {"compile": False}))
    model = Transformer.from_weights(trained.shape, trained.state_dict(), runtime.device)
    speed_up(model, runtime)
    policy = Policy(model, card, runtime)
    problems = policy.load_problems(puzzles, "val", _PUZZLES)
    sampling = Sampling(_SAMPLES, 1.0, token_limit([card], problems))
    summary = summarise(evaluate.score(policy, problems, sampling, seed=0))
    return summary["malformed_rate"] + summary["truncated_rate"]
