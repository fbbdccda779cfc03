"""Models in and out: Hugging Face folders, the UCI protocol, and notebooks."""
