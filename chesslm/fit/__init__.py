"""Fits of post-RL accuracy against pretraining loss."""
