"""One module for each benchmark of `scripts/benchmark.py`."""
