"""Finding label names as phrases, for the source `phrases`."""
