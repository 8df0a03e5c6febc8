"""A reader for each format of documents, labels or predictions."""
