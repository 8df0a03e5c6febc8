"""Fast multi-label text classification for up to millions of labels."""

__version__ = "0.1.0"
