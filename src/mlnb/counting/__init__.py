"""One pass over the documents gives Counts, which add up."""
