"""RL on puzzles. `step.py` samples and rewards, and `grpo.py` turns that into an update."""
