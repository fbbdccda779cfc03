"""The job template and an example site."""
