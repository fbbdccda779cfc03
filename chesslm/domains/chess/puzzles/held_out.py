"""The positions that nothing may be trained on."""

from pathlib import Path

import numpy as np

from chesslm.config.fields import Prompt
from chesslm.domains.chess.puzzles.puzzle import stream_puzzles
from chesslm.domains.chess.rules.keys import image_keys


def held_out_keys(
    path: Path, prompt: Prompt, splits: tuple[str, ...] = ("val", "test")
) -> np.ndarray:
    """A model that reads positions trains on their images too, so for it those are held out."""
    keys = image_keys([p.history for split in splits for p in stream_puzzles(path, split)])
    return keys.ravel() if prompt == "position" else keys[:, 0].copy()
