"""How work is compiled, spread over threads, reported and written to disk."""
