"""The folder contract: how a command's output is written, read, locked and tracked."""
