"""A study: a graph of commands, and ways to run it."""
