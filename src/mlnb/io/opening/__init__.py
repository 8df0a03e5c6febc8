"""From a path, pipe or URL to blocks of UTF-8 lines."""
