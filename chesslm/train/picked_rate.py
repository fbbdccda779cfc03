"""`lr_from=`: training at the learning rate that a `rates` folder picked."""

from typing import TypeVar

from chesslm.store.contract import read_result
from chesslm.train.settings import PretrainSettings, RlSettings, SftSettings

S = TypeVar("S", PretrainSettings, SftSettings, RlSettings)


def with_picked_rate(settings: S) -> S:
    if settings.lr_from is None:
        return settings
    return settings.model_copy(update={"lr": read_result(settings.lr_from, "rates")["lr"]})


def rate_trouble(settings: S) -> dict[str, str]:
    if settings.lr_from is None or not read_result(settings.lr_from, "rates")["at_edge"]:
        return {}
    return {
        "rate_at_edge": f"lr={settings.lr:g} was picked at the edge of the rates that were tried, "
        "so a better one may lie beyond."
    }
