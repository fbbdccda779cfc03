"""Typed settings of `report`. Their defaults and meanings are in `conf/`."""

from chesslm.laws.settings import FitSettings
from chesslm.runs.settings import Inputs, TrackedSettings


class ReportSettings(FitSettings, TrackedSettings):
    predictions: Inputs
    analyses: Inputs
