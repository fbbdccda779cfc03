"""Does pretraining loss predict what RL will achieve? A fast sandbox, on chess."""

__version__ = "0.1.0"
