"""Games and puzzles: reading, generating, storing and decontaminating them."""
