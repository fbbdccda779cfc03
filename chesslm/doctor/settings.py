"""The keys of `doctor`."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from chesslm.config.fields import Positive, WriterSettings, as_list
from chesslm.model.settings import RuntimeSettings
from chesslm.model.sizes import SIZES


def _known_part(name: str) -> str:
    stage, _, size = name.lower().partition("/")
    if name.lower() != "stages" and not (stage in ("pretrain", "sft", "rl") and size in SIZES):
        raise ValueError("give stages, or pretrain, sft or rl and a size, as in rl/50m")
    return name.lower()


Part = Annotated[str, AfterValidator(_known_part)]


class DoctorSettings(WriterSettings, RuntimeSettings):
    always_reruns = True

    parts: Annotated[list[Part], BeforeValidator(as_list)]
    minutes: Positive
