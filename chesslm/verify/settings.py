"""The keys of `verify`."""

from chesslm.config.fields import Input, Inputs, Settings


class VerifySettings(Settings):
    input: Input
    puzzles: Inputs
    recompute: bool
