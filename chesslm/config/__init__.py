"""The type of every core command's keys. Their defaults and meanings are in `conf/`."""
