"""Default settings: one file for each command."""
