"""Checking a stored result: its files, its scores, and what was trained on."""
