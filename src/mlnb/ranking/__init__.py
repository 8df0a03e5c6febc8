"""Ranking: the sources of candidates and evidence, and the network that scores them."""
