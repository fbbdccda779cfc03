"""The keys of `report` and `show`."""

from typing import Self

from pydantic import model_validator

from chesslm.config.fields import (
    Input,
    Inputs,
    Natural,
    Settings,
    TrackedSettings,
)
from chesslm.fit.settings import FitSettings
from chesslm.store.contract import kind_of
from chesslm.store.progress import STAGES


class ReportSettings(FitSettings, TrackedSettings):
    reads_live_logs = True

    predictions: Inputs
    analyses: Inputs
    watch: bool

    def is_watching(self) -> bool:
        return self.watch

    @model_validator(mode="after")
    def _stays_out_of_the_way(self) -> Self:
        out = self.out.resolve()
        for path in self.input:
            kind = kind_of(path) if path.is_dir() else None
            if kind in STAGES and out.is_relative_to(path.resolve()):
                raise ValueError(f"out={self.out} is inside the run {path}. Choose another.")
            if kind == "study" and self.watch and out == path.resolve() / "report":
                raise ValueError(f"The study writes {self.out} itself. Watch it from another out=.")
        return self


class ShowSettings(Settings):
    input: Input
    split: str | None
    summary: bool
    step: Natural | None
