"""The sampler, its KV caches and its decode kernels, and the self-check of every fast path."""
