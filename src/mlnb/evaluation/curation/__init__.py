"""Which training rows to correct, and which documents to label next."""
