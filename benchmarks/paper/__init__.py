"""The experiment of Puurula (2011) on any data, and what its last section proposes."""
