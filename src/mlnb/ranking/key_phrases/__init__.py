"""Mining key phrases from labelled documents. `sources/key_phrases.py` seeks them in texts."""
