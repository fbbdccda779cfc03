"""The transformer, its sizes, its sampler and its files."""
