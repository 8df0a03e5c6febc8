"""The paper: counts, the index that is derived from them, the prior and EGIA."""
